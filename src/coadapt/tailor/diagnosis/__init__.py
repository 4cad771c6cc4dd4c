"""Choose training tasks, and find the faults in their episodes."""
