"""The append-only run store: a lock file, amendments and immutable Parquet shards. No torch, no pickle."""
