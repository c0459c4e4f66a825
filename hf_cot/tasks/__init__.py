"""The built-in tasks. Each file or folder here registers its own, as a plug-in does."""
