"""Long rows, in memory that grows in step with their length: attention and the head take a stretch at a time."""
