"""A table of any classifier's predictions in; a fairness report or a correction out."""
