"""Add to a chat without adding a message, since some templates need the roles to alternate."""

from host import Json


def _noted(messages: list[Json], note: str) -> list[Json]:
    if not note:
        return messages
    return [*messages[:-1], messages[-1] | {"content": f"{messages[-1]['content']}\n\n{note}"}]
