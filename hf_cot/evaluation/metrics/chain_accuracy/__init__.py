"""The share of right chains and hops."""
