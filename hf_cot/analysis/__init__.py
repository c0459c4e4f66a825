"""The built-in analyses. Each file or folder here registers its own, as a plug-in does."""
