"""Names on the Hub, its faults, and pulling from it."""
