"""Names on the Hub, and its faults."""
