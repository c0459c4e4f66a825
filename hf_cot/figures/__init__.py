"""The kinds of plot that results share."""
