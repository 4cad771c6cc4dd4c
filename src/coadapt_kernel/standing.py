"""The governance graph. An agent's standing is its state there, which denied and allowed calls change."""

from collections import Counter

from coadapt_kernel.log import Log, Place
from coadapt_kernel.orders import new_ticket, proof
from coadapt_kernel.tools import Tool
from coadapt_kernel.wire import Json, Refusal

UNGOVERNED: Json = {"start": "active", "states": {"active": {"allows": ["none", "state", "outside"]}}}


class Governance:
    """`graph` is fixed for the kernel's life, and in the log. A state that it lacks allows nothing."""

    def __init__(self, log: Log, graph: Json | None) -> None:
        self._log, self._graph = log, graph or UNGOVERNED
        self._governed = graph is not None
        self._moves: dict[str, Json] = {}
        self._clean: Counter[str] = Counter()

    def read(self, entry: Json, place: Place) -> None:
        if entry["kind"] == "standing":
            self._moves[entry["candidate"]] = entry
            del self._clean[entry["candidate"]]
        elif entry["kind"] == "call" and entry["candidate"] in self._moves:
            self._clean[entry["candidate"]] += entry["verdict"] == "run"

    def of(self, agent: str) -> str:
        moved = self._moves.get(agent) if self._governed else None
        return str(moved["state"] if moved and moved["state"] else self._graph["start"])

    def objections(self, agent: str, tool: Tool) -> list[str]:
        allowed = tool.effects in self._state(agent).get("allows", ())
        return [] if allowed else [f"this agent is {self.of(agent)} after earlier violations"]

    def violated(self, agent: str, evidence: Place) -> None:
        self._move(agent, self._state(agent).get("on_violation"), evidence)

    def complied(self, agent: str, evidence: Place) -> None:
        state = self._state(agent)
        if state.get("recovers_to") and self._clean[agent] >= state["after_calls"]:
            self._move(agent, state["recovers_to"], evidence)

    def reinstate(self, order: Json) -> None:
        agents = [
            agent
            for agent, move in self._moves.items()
            if move["state"] and move["ticket"] == order["ticket"]
        ]
        if not agents:
            raise Refusal("it is not for a standing that is in force")
        self._log.append("standing", candidate=agents[0], state=None, **proof(order))

    def _state(self, agent: str) -> Json:
        state: Json = self._graph["states"].get(self.of(agent), {})
        return state

    def _move(self, agent: str, state: str | None, evidence: Place) -> None:
        if state:
            self._log.append(
                "standing", candidate=agent, state=state, call=evidence.index, ticket=new_ticket()
            )
