"""A proposer that explains how the tools fail, after ALIGN."""

import re
from collections.abc import Sequence

from coadapt.core.candidate import Candidate
from coadapt.core.history import Edit, Fault
from coadapt.core.lab import Attempts, SearchLab
from coadapt.core.record import JsonObject
from coadapt.tailor.opinions import ask_proposer
from coadapt.tailor.remedies.components import RULES_STATED, with_failures
from coadapt.tailor.remedies.lessons import tool_failures
from coadapt.tailor.remedies.proposals import Proposal
from coadapt.tailor.slots import Drafter, Propose, ProposerContext

_EXPLAIN = """An agent's calls to these `tools` ended in these `failures`. For each, work out the rule that
the agent did not know, and tell it in one sentence what to do instead.
Reply with one line for each failure, as `number: the sentence`."""


class Interface(Drafter):
    """Has the proposer explain each way in which calls failed. With no proposer it proposes nothing.

    The explanations are stated in the prompt, and come with the error whenever it happens again.

    Example:
        ```toml
        [search]
        proposers = ["interface", "remedies"]
        ```
    """

    needs = ("harness",)

    def open(self, context: ProposerContext) -> Propose:
        return self._propose

    async def _propose(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], lab: SearchLab
    ) -> list[Proposal]:
        if not (lab.proposer and (failures := tool_failures(attempts, ())[:RULES_STATED])):
            return []
        listed: JsonObject = {str(n): failure.rule for n, failure in enumerate(failures, 1)}
        record: JsonObject = {
            "tools": {tool.name: tool.description for tool in lab.tools},
            "failures": listed,
        }
        lines = re.findall(r"(?m)^\W*(\d{1,2})\W+(\w.{0,299})", await ask_proposer(_EXPLAIN, record, lab))
        explained = [
            failures[int(n) - 1]._replace(advice=text) for n, text in dict(lines).items() if n in listed
        ]
        if (harness := with_failures(parent.harness, explained)) == parent.harness:
            return []
        reason, diff = "The proposer explained how the tools fail.", parent.harness.diff(harness)
        return [
            Proposal(harness, (Edit(name="explained-interface", module="action", reason=reason, diff=diff),))
        ]
