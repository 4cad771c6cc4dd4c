"""The operator's Cedar rules: checked against the tools when loaded, and denying by default."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import cedarpy

from coadapt_kernel import facts
from coadapt_kernel.cedar import record
from coadapt_kernel.origin import Sources
from coadapt_kernel.tools import DECLARED, GROUPS, Tool
from coadapt_kernel.wire import Json, Malformed

MAX_RULES_CHARS = 1 << 20
MAX_RULE_TOKENS = 2_000
MAX_RULE_DEPTH = 40
_TOKEN = re.compile(r'//[^\n]*|"(?:[^"\\]|\\.)*"|\w+|\S', re.DOTALL)


@dataclass(frozen=True)
class Rule:
    """One `permit` or `forbid`. `notes` are its annotations, and `tree` is Cedar's own reading of it."""

    where: str
    line: int
    text: str
    effect: str
    notes: dict[str, str]
    tree: str
    actions: frozenset[str] | None = None
    """The actions and groups that its scope names, or None if it applies to all."""

    @property
    def name(self) -> str:
        return self.notes.get("id") or f"line {self.line}"


@dataclass(frozen=True)
class Ruling:
    """The rules that applied to one call. Cedar names no permit where a forbid applies."""

    permits: Sequence[Rule] = ()
    forbids: Sequence[Rule] = ()
    approvals: Sequence[Rule] = ()
    errors: Sequence[str] = ()


def read_rules(text: str, where: str) -> list[Rule]:
    if len(text) > MAX_RULES_CHARS:
        raise Malformed(f"{where} is longer than {MAX_RULES_CHARS:,} characters. Shorten it.")
    rules = []
    for line, source in _statements(text, where):
        try:
            (tree,) = json.loads(cedarpy.policies_to_json_str(source))["staticPolicies"].values()
        except ValueError as error:
            raise Malformed(f"{where}, in the rule at line {line}: {error}. Mend the rule.") from None
        notes = {key: value or "" for key, value in tree.pop("annotations", {}).items()}
        if "approval" in notes and tree["effect"] != "forbid":
            raise Malformed(f"{where}, line {line}: @approval belongs on a `forbid`, which it then softens.")
        conditions, actions = json.dumps(tree["conditions"]), _actions(tree["action"])
        rules.append(Rule(where, line, source, tree["effect"], notes, conditions, actions))
    return rules


def _actions(scope: Json) -> frozenset[str] | None:
    if scope["op"] == "All":
        return None
    return frozenset(one["id"] for one in scope.get("entities", [scope.get("entity")]))


class Rules:
    def __init__(self, rules: Sequence[Rule], tools: Sequence[Tool]) -> None:
        self.rules, self.tools = rules, tools
        self._types = {tool.name: facts.schema(tool) for tool in (*tools, DECLARED)}
        schema = self._schema()
        if errors := cedarpy.validate_policies(_join(rules), schema).errors:
            raise Malformed(_explain(errors[0], rules))
        self._entities = lru_cache(maxsize=256)(partial(_entities, schema))
        self._firm = _Set([rule for rule in rules if "approval" not in rule.notes])
        self._soft = _Set([rule for rule in rules if "approval" in rule.notes])
        self._used = [name for name in facts.FACTS if any(f'"{name}"' in rule.tree for rule in rules)]

    def speak_of(self, tool: Tool) -> bool:
        """Whether any rule names the tool or its group, or is a permit for every action."""
        return any(
            rule.effect == "permit"
            if rule.actions is None
            else rule.actions & {tool.name, GROUPS[tool.effects]}
            for rule in self.rules
        )

    def history(self, request: str) -> facts.History:
        traced = {"origin", "suggested", "links", "planned"}.intersection(self._used)
        return facts.History(request, Sources(request) if traced else None)

    def context(self, case: facts.Case) -> Json:
        """Only the facts that some rule names are worked out."""
        types = self._types[case.call.tool.name]
        return {name: facts.FACTS[name](case, types[name]) for name in self._used}

    def judge(self, case: facts.Case) -> Ruling:
        try:
            request = {
                "principal": {"type": "Agent", "id": case.agent},
                "action": {"type": "Action", "id": case.call.tool.name},
                "resource": {"type": "Tool", "id": case.call.name},
                "context": json.dumps(self.context(case)),
            }
            entities = self._entities(case.call.role and case.agent, case.call.role)
            applied, errors = self._firm.apply(request, entities)
            approvals, more = self._soft.apply(request, entities)
        except Exception as error:  # Whatever went wrong, it must end as a denial.
            return Ruling(errors=[f"{type(error).__name__}: {error}"])
        permits = [rule for rule in applied if rule.effect == "permit"]
        return Ruling(
            permits, [rule for rule in applied if rule.effect != "permit"], approvals, errors + more
        )

    def _schema(self) -> str:
        actions: Json = {group: {} for group in GROUPS.values()}
        # Cedar refuses a rule about an empty group, so such a group gets a member that nobody can call.
        empty = GROUPS.keys() - {tool.effects for tool in self.tools}
        stand_ins = [Tool(f"no {GROUPS[effects]} tool", "", {}, effects) for effects in sorted(empty)]
        for tool in (*self.tools, *stand_ins, DECLARED):
            context = record(facts.schema(tool))
            actions[tool.name] = {
                "memberOf": [] if tool is DECLARED else [{"id": GROUPS[tool.effects]}],
                "appliesTo": {"principalTypes": ["Agent"], "resourceTypes": ["Tool"], "context": context},
            }
        types = {"Agent": {"memberOfTypes": ["Role"]}, "Role": {}, "Tool": {}}
        return json.dumps({"": {"entityTypes": types, "actions": actions}})


class _Set:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = {f"policy{number}": rule for number, rule in enumerate(rules)}
        self._parsed = cedarpy.PolicySet.from_str(_join(rules))

    def apply(self, request: Json, entities: cedarpy.Entities) -> tuple[list[Rule], list[str]]:
        if not self._rules:
            return [], []
        found = cedarpy.is_authorized(request, self._parsed, entities).diagnostics
        return sorted((self._rules[name] for name in found.reasons), key=lambda rule: rule.line), found.errors


def _entities(schema: str, agent: str, role: str) -> cedarpy.Entities:
    """For a role's call, the agent is a member of that role."""
    member = {"uid": {"type": "Agent", "id": agent}, "attrs": {}, "parents": [{"type": "Role", "id": role}]}
    return cedarpy.Entities.from_json_str(json.dumps([member] if role else []), schema)


def _join(rules: Sequence[Rule]) -> str:
    return "\n".join(rule.text for rule in rules)


def _statements(text: str, where: str) -> Iterator[tuple[int, str]]:
    """Each rule with its first line, for Cedar's errors carry none. Its parser recurses, hence the limits."""
    start, line, counted, tokens, depth = None, 1, 0, 0, 0
    for token in _TOKEN.finditer(text):
        if token[0].startswith("//"):
            continue
        if start is None:
            start, tokens, depth = token.start(), 0, 0
            line, counted = line + text.count("\n", counted, start), start
        depth += (token[0] in "([{") - (token[0] in ")]}")
        tokens += token[0] != "," and not token[0].startswith('"')
        if depth > MAX_RULE_DEPTH or tokens > MAX_RULE_TOKENS:
            raise Malformed(f"{where}: the rule at line {line} is too long or too deeply nested. Split it.")
        if token[0] == ";":
            yield line, text[start : token.end()]
            start = None
    if start is not None:
        raise Malformed(f"{where}: the rule at line {line} does not end with a semicolon. Add one.")


def _explain(error: cedarpy.ValidationError, rules: Sequence[Rule]) -> str:
    rule = rules[int(error.policy_id.removeprefix("policy") or 0)]
    problem = re.sub(r"^for policy `\w+`, ", "", error.error)
    advice = "Mend the rule, or the tool that it names."
    if "decimal" in problem:
        advice = "Compare a float in hundredths, as in `context.cents.amount > 10000`."
    elif "optional attribute" in problem:
        advice = "The argument can be left out, so test it first: `context.args has name && ...`."
    return f"{rule.where}, in the rule at line {rule.line}: {problem}. {advice}"
