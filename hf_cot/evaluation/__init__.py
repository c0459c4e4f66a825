"""Greedy generation, and the scores of what was generated."""
