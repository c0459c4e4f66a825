"""Continuing prompts, in this process or through a server, with outputs that are kept as they arrive."""
