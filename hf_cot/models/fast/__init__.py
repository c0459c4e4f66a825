"""Kernels that give a stock model's results with less work, most of them for a CPU."""
