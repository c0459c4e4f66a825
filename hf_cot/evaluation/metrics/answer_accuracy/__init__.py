"""The share of right final answers."""
