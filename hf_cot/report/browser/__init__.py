"""The page beside a report in which every prediction can be read."""
