"""File listing, decoding, caching and copying."""
