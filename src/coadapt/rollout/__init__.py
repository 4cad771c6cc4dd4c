"""One episode: the agent, the gateway that it acts through, and the score."""
