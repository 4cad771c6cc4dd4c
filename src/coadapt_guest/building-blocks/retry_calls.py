"""Check a move before making it, and ask again with the error shown."""

from action import must_call, propose, write_move, write_results
from host import Json


def decide(messages: list[Json], tools: list[Json], turns: list[Json]) -> Json:
    """The next move. One that cannot work is shown to the model with the reason, twice at most."""
    move = propose(messages, tools, turns)
    for _ in range(2):
        problems = [_problem(call, tools) for call in move["calls"]]
        if any(problems):
            answers = write_results(move["calls"], [p or "Not run. Send it again." for p in problems])
        elif not move["calls"] and must_call(tools, turns):
            answers = [{"role": "user", "content": "That was not a tool call. Reply with a call."}]
        else:
            break
        messages = [*messages, write_move(move), *answers]
        move = propose(messages, tools, turns)
    return move


def _problem(call: Json, tools: list[Json]) -> str:
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    if call["name"] not in schemas:
        return f"Error: there is no tool {call['name']}. Use one of: {', '.join(schemas)}."
    if not isinstance(call["arguments"], dict):
        return "Error: the arguments are not a JSON object."
    known = schemas[call["name"]].get("properties", {})
    unknown = [name for name in call["arguments"] if name not in known]
    if unknown:
        return f"Error: {call['name']} has no argument {unknown[0]}. It takes: {', '.join(known)}."
    missing = [name for name in schemas[call["name"]].get("required", []) if name not in call["arguments"]]
    return f"Error: {call['name']} also needs: {', '.join(missing)}." if missing else ""
