"""What several analyses are made of."""
