"""The demonstrations of teams, steps, dials, adapters and guides. Each runs one seed, and prints JSON."""
