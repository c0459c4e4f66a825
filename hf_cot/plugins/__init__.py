"""What a task, a method and an analysis are: their interfaces, their settings, and the registry."""
