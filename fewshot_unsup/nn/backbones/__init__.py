"""Networks that map images to features."""
