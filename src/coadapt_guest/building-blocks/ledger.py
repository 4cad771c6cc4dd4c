"""Keep the request and the progress made on it in front of the model."""

from host import Json


def reminder(task: Json, turns: list[Json]) -> str:
    """The calls made so far, and the request once more."""
    done = ", ".join([call["name"] for turn in turns for call in turn["calls"]])
    return f"Done so far: {done}\nRequest: {task['input'][:500]}"
