"""A teacher writes the chains of a dataset's training questions, for a student to train on."""
