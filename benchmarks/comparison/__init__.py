"""The parts of `peers.py`. Only `with_gepa` and `with_dspy` need the peers installed."""
