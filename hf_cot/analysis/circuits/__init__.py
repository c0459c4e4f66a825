"""Circuits found from measurements (3.3, D.5). docs/circuits.md states every rule."""
