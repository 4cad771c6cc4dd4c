"""A stock clerk on smolagents. Nothing here knows of coadapt."""

import json
from pathlib import Path

from smolagents import OpenAIModel, ToolCallingAgent, tool


@tool
def in_stock(item: str) -> int:
    """Count the units of an item that are in the warehouse.

    Args:
        item: The item's name, in the singular.
    """
    return int(json.loads(Path("stock.json").read_text(encoding="utf-8"))[item])


def run(question: str) -> str:
    agent = ToolCallingAgent(
        tools=[in_stock], model=OpenAIModel("gpt-4o-mini"), max_steps=4, verbosity_level=0
    )
    return str(agent.run(question))
