"""What every other part stands on: errors, notices, atomic files, and the columns of a chain."""
