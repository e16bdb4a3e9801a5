"""Reading files: downloads, archives, the cache, images and tables."""
