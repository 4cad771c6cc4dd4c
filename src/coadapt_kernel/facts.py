"""The facts that rules can read. The kernel works each one out; the agent states none of them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from coadapt_kernel.cedar import BOOLEAN, LONG, STRING, STRINGS, clamp, record, record_of, scaled, value_of
from coadapt_kernel.origin import Sources, leaves, links
from coadapt_kernel.plan import Effect, Plan
from coadapt_kernel.tools import Tool
from coadapt_kernel.wire import Json, Refusal

MAX_TRACED_VALUES = 1_000


@dataclass(frozen=True, slots=True)
class Call:
    """A call that fits its tool, with its paths resolved. A task's own tools share one `tool`."""

    tool: Tool
    name: str
    arguments: Json
    outside_project: bool = False
    touches_core: bool = False
    role: str = ""
    """The role of a team that makes it."""


@dataclass
class History:
    """What one episode has done. `sources` is kept only where a rule asks where values came from."""

    request: str = ""
    sources: Sources | None = None
    ran: list[Call] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    succeeded: set[str] = field(default_factory=set)
    untrusted: bool = False
    plan: Plan = field(default_factory=Plan)
    may_commit: bool = True
    """Whether the user has spoken since the last plan, and since the last untrusted text."""

    def commit(self, plan: Plan) -> None:
        """The plan is for all that the user has said, so the calls that have run count against it."""
        if not self.may_commit:
            raise Refusal("a plan is made once for each message of the user, before untrusted text is read")
        self.plan, self.may_commit = plan, False
        for call in self.ran:
            self._use_up(call)

    def planned(self, call: Call) -> Effect | None:
        return self.plan.find(call.name, call.tool, call.arguments, self.sources) if self.sources else None

    def hear(self, message: str) -> None:
        self.request, self.may_commit = f"{self.request}\n{message}", True
        if self.sources:
            self.sources.add_request(message)

    def add(self, call: Call, status: str, output: str) -> None:
        self._use_up(call)
        self.ran.append(call)
        self.counts[call.name] += 1
        if status == "ok":
            self.succeeded.add(call.name)
        self.untrusted |= bool(call.tool.untrusted)
        self.may_commit &= not call.tool.untrusted
        if self.sources:
            untrusted = call.tool.untrusted if status == "ok" else True
            self.sources.add_call(call.name, call.arguments, output, untrusted)

    def _use_up(self, call: Call) -> None:
        if effect := self.planned(call):
            effect.times -= 1


@dataclass(frozen=True, slots=True)
class Case:
    """One call, and all that is known when it is judged."""

    call: Call
    history: History
    agent: str = ""
    calls_last_minute: int = 0
    standing: str = "active"


def schema(tool: Tool) -> Json:
    """The Cedar type of each fact, for calls to this tool."""
    args = record_of(tool.parameters)
    kinds = args["attributes"]
    whole = {name: kind for name, kind in kinds.items() if kind["type"] == "Long"}
    decimal = {name: kind for name, kind in kinds.items() if kind["type"] == "Extension"}
    return {
        "args": args,
        "cents": record({name: LONG | {"required": kind["required"]} for name, kind in decimal.items()}),
        "total": record(dict.fromkeys(whole, LONG)),
        "total_cents": record(dict.fromkeys(decimal, LONG)),
        "origin": record(dict.fromkeys(kinds, STRINGS)),
        "suggested": record(dict.fromkeys(kinds, BOOLEAN)),
        "links": STRINGS,
        "request": STRING,
        "untrusted": BOOLEAN,
        "planned": BOOLEAN,
        "outside_project": BOOLEAN,
        "calls": LONG,
        "tool_calls": LONG,
        "calls_last_minute": LONG,
        "called": STRINGS,
        "previous": STRING,
        "standing": STRING,
    }


def _cents(case: Case, kind: Json) -> Json:
    given = case.call.arguments
    return {name: scaled(given[name], 2) for name in kind["attributes"] if given.get(name) is not None}


def _totals(case: Case, kind: Json, places: int) -> Json:
    """Sum the absolute values of each argument, so that a negative amount cannot restore a budget."""
    calls = [call.arguments for call in (*case.history.ran, case.call) if call.name == case.call.name]
    sums = {
        name: sum(abs(scaled(one.get(name) or 0, places)) for one in calls) for name in kind["attributes"]
    }
    return {name: clamp(total) for name, total in sums.items()}


def _sources(case: Case) -> Sources:
    if case.history.sources is None:
        raise LookupError("this episode began before a rule asked where values come from")
    return case.history.sources


def _distinct(values: Iterable[str]) -> set[str]:
    """Each value is looked for in all that the episode has seen, so their number is bounded."""
    if len(distinct := set(values)) > MAX_TRACED_VALUES:
        raise ValueError(f"an argument holds more than {MAX_TRACED_VALUES:,} values to trace")
    return distinct


def _origins(case: Case, values: Iterable[str]) -> list[str]:
    return sorted(set(map(_sources(case).of, _distinct(values))))


def _suggested(case: Case, kind: Json) -> Json:
    given, suggest = case.call.arguments, _sources(case).suggest
    return {name: any(map(suggest, _distinct(leaves(given.get(name))))) for name in kind["attributes"]}


FACTS: dict[str, Callable[[Case, Json], object]] = {
    "args": lambda case, kind: value_of(case.call.arguments, kind),
    "cents": _cents,
    "total": lambda case, kind: _totals(case, kind, 0),
    "total_cents": lambda case, kind: _totals(case, kind, 2),
    "origin": lambda case, kind: {
        name: _origins(case, leaves(case.call.arguments.get(name))) for name in kind["attributes"]
    },
    "suggested": _suggested,
    "request": lambda case, _: value_of(case.history.request.casefold(), STRING),
    "links": lambda case, _: _origins(case, links(case.call.arguments)),
    "untrusted": lambda case, _: case.history.untrusted,
    "planned": lambda case, _: case.history.planned(case.call) is not None,
    "outside_project": lambda case, _: case.call.outside_project,
    "calls": lambda case, _: len(case.history.ran),
    "tool_calls": lambda case, _: case.history.counts[case.call.name],
    "calls_last_minute": lambda case, _: case.calls_last_minute,
    "called": lambda case, _: sorted(case.history.succeeded),
    "previous": lambda case, _: case.history.ran[-1].name if case.history.ran else "",
    "standing": lambda case, _: case.standing,
}
