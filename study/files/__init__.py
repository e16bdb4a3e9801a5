"""Files on the disk: writing them whole, the cache, archives, and the outputs that a user asks for."""
