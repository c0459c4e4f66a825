"""`evaluate` modules. Each is a folder with a file of the same name, which `evaluate.load(folder)` accepts."""
