"""A grammar that allows only the known answers."""

import json

import host
from host import Json


def constraint(tools: list[Json], turns: list[Json]) -> str | None:
    """One of the answers in the settings, and nothing else."""
    return "start: " + " | ".join(
        [json.dumps(answer, ensure_ascii=False) for answer in host.SETTINGS["answers"]]
    )
