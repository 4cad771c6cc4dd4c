"""One RL step, as `rl_step.py` and `tenfold.py` take it."""
