"""Traffic: the log of what was served, the tasks that are made from it, and which agent is in service."""
