"""Reading files: published downloads, images, tables and weights, and the cache of decoded rows."""
