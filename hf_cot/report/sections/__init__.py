"""The sections of a report. Each is a function from a study to its blocks, and gives none if it has no data."""
