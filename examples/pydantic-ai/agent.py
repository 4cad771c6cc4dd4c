"""An assistant for orders on Pydantic AI. Nothing here knows of coadapt."""

import json
from pathlib import Path

from pydantic_ai import Agent

agent = Agent("openai:gpt-4o-mini", instructions=Path("prompt.md").read_text(encoding="utf-8"))


@agent.tool_plain
def carrier_of(order: int) -> str:
    """Find out who is delivering an order."""
    carriers = json.loads(Path("orders.json").read_text(encoding="utf-8"))
    return str(carriers.get(str(order), "Error: there is no such order."))


async def run(question: str) -> str:
    return (await agent.run(question)).output
