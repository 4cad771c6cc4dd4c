"""Teams of agents: their roles, the plans by which calls are skipped or merged, and the choice of a plan."""
