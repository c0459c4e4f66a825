"""Tokenizers and models: built from scratch for symbols, or loaded from a folder or the Hub."""
