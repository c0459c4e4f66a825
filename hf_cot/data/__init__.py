"""Graphs, splits, noise, readers of users' files, and dataset folders."""
