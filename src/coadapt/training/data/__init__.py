"""Training data that is given and not sampled: files of examples, and tasks' references."""
