"""The document in each file format. Whatever a user named stays text in all of them."""
