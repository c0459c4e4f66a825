"""Grids of runs: reading a sweep file, running it, and summing it up."""
