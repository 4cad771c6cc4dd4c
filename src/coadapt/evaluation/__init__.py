"""Run and score episodes, compare agents, and explain a gain."""
