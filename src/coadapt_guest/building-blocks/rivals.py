"""One model in four roles: a planner, an executor, an expert who reads long results, and a critic."""

import action
import host
import memory
import planning
from asides import _aside, _transcript
from host import Json
from noting import _noted


def solve(task: Json) -> str:
    """Plan, carry the plan out, and answer once the critic has no objection or no veto left."""
    tools = action.choose_tools(task)
    opening = _noted(memory.opening(task, tools), _plan(task, tools))
    vetoes = host.SETTINGS["vetoes"]
    turns: list[Json] = []
    answer = objection = ""
    while planning.may_go_on(turns):
        move = action.decide(_noted(opening + memory.history(task, turns), objection), tools, turns)
        if move["calls"]:
            results = [_summary(task, action.perform(call, turns)) for call in move["calls"]]
            turns.append(move | {"results": results})
            continue
        answer = planning.final_answer(move["text"])
        objection = _objection(task, turns, answer) if vetoes else ""
        if not objection:
            break
        vetoes -= 1
    return answer


def _plan(task: Json, tools: list[Json]) -> str:
    role = "You are the planner. List the steps that this request needs, briefly. Carry out none of them."
    offered = [f"Tool {tool['name']}: {tool['description']}" for tool in tools]
    plan = _aside(role, "\n".join([*offered, _transcript(task, [])]))
    return plan and f"Plan: {plan}"


def _summary(task: Json, result: str) -> str:
    """The executor never reads a long result."""
    if len(result) <= host.SETTINGS["summary_above"]:
        return result
    role = "You are the expert. Report only what this result says about the request, with its exact figures."
    return _aside(role, f"{_transcript(task, [])}\nResult: {result}") or result


def _objection(task: Json, turns: list[Json], answer: str) -> str:
    """The critic sees the work, but not the plan or the reasoning that led to it."""
    role = (
        'You are the critic, and gain by finding a real error. Reply "APPROVE", or "REJECT:" and the error.'
    )
    verdict = _aside(role, f"{_transcript(task, turns)}\nAnswer: {answer}")
    if not verdict.upper().startswith("REJECT"):
        return ""
    return f"A critic sent back the answer {answer!r}: {verdict[7:].strip()}"
