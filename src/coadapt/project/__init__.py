"""A project: its settings, its tasks and agent, and the fingerprint of all that a run depends on."""
