"""An agent that learns in service: on Banking77, on noise, and under load. Run each with `python -m`."""
