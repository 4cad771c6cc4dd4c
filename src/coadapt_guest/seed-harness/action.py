"""Action: which tools the model sees, how it calls them, and what becomes of a call."""

import host
from host import Json


def choose_tools(task: Json) -> list[Json]:
    """The tools to offer for this task."""
    return list(task["tools"])


def describe(tool: Json) -> Json:
    """A tool's name, description and parameters, as the model is to see them."""
    return tool


def call_help() -> str:
    """What the system prompt says about making calls. The model's own tool calling needs nothing."""
    return ""


def manual(tools: list[Json]) -> str:
    """The tools as text for the prompt, where they do not travel with the request."""
    return ""


def must_call(tools: list[Json], turns: list[Json]) -> bool:
    """Whether this turn has to be a call."""
    return bool(tools and not turns and host.SETTINGS["call_first"])


def constraint(tools: list[Json], turns: list[Json]) -> str | None:
    """A grammar that the reply must match."""
    return None


def propose(messages: list[Json], tools: list[Json], turns: list[Json]) -> Json:
    """Ask the model for one move."""
    reply = host.ask(
        messages,
        tools=[describe(tool) for tool in tools],
        tool_choice="required" if must_call(tools, turns) else "auto",
        grammar=constraint(tools, turns),
        max_tokens=host.SETTINGS["max_tokens"],
    )
    return {"text": reply["content"], "calls": [mend(call, tools) for call in reply["calls"]]}


def mend(call: Json, tools: list[Json]) -> Json:
    """The call that the model meant."""
    return call


def decide(messages: list[Json], tools: list[Json], turns: list[Json]) -> Json:
    """The next move."""
    return propose(messages, tools, turns)


def perform(call: Json, turns: list[Json]) -> str:
    """Make a call, and return what the model should hear of it."""
    return str(host.act(call)["output"])


def write_move(move: Json) -> Json:
    """A move as the message in which the model makes it."""
    return {"role": "assistant", "content": move["text"], "calls": move["calls"]}


def write_results(calls: list[Json], results: list[str]) -> list[Json]:
    """The messages that answer a move's calls. Tool calling needs one for each, even with no result."""
    outputs = results or ["Done."] * len(calls)
    return [
        {"role": "tool", "call_id": call["id"], "content": output}
        for call, output in zip(calls, outputs, strict=True)
    ]
