"""The harness improver under an `[objective]`. It looks for savings even where nothing fails."""

from dataclasses import dataclass
from functools import partial

from coadapt.core.candidate import Candidate
from coadapt.core.history import Born
from coadapt.core.lab import SearchLab
from coadapt.core.objective import Objective
from coadapt.tailor.diagnosis.seeking import attempt
from coadapt.tailor.improver import Tailor
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.checks import is_ours
from coadapt.tailor.proposers.forms import Form
from coadapt.tailor.proposers.pipeline import SMOKE_TASKS, EditPipeline, EditSpec
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.proposals import apply
from coadapt.tailor.savings.chain import Chain, Version, tasks_to_check
from coadapt.tailor.savings.library import FOR_A_HARNESS, FOR_A_PROGRAM, LONG_PROMPT
from coadapt.tailor.savings.passages import drop_passages
from coadapt.tailor.savings.request import request_text
from coadapt.tailor.savings.teams import TeamSavings

MOST_REQUESTS, PATIENCE, REPAIRS = 4, 2, 1
"""A turn asks the proposer up to four times, and stops at the second edit that is not kept."""


@dataclass
class SavingsWriter(BaseWriter):
    """Asks the proposer for a cheaper harness."""

    names = ("proposer",)

    form: Form

    async def extend(self, chain: Chain) -> None:
        misses = 0
        for _ in range(MOST_REQUESTS):
            if misses == PATIENCE or chain.lab.allowance() < SMOKE_TASKS or not chain.has_budget:
                return
            agent, attempts, _ = chain.head
            spec = EditSpec(
                agent.harness,
                job=f"make an episode cheaper in {chain.objective.minimize}, and keep the score",
                context=partial(request_text, chain),
                name=self.names[0],
                reason="Written to cost less.",
            )
            pipeline = EditPipeline(self, agent, attempts, chain.lab, self.form)
            if (draft := await pipeline.write(spec, REPAIRS)) is None:
                return
            misses += not await chain.extend(draft.child.harness, draft.edit)


@dataclass(frozen=True)
class Economizer:
    """Chains the proposer's savings and the ready-made ones. With none left, `tailor` takes over."""

    tailor: Tailor
    objective: Objective
    tolerance: float
    """The objective's, as a share of the range of scores."""
    writer: SavingsWriter | None
    team: TeamSavings | None = None
    making: float = 0.65
    """The share of a turn's budget that it gets."""

    async def __call__(self, parent: Candidate, lab: SearchLab, /) -> list[Candidate]:
        if self.writer:
            await self.writer.prepare(lab)
        return await self._savings(parent, lab) or await self.tailor(parent, lab)

    async def _savings(self, parent: Candidate, lab: SearchLab) -> list[Candidate]:
        attempts = [one for one in await attempt(parent, tasks_to_check(lab), lab) if one[1].score]
        if not any(episode.value for _, episode in attempts):
            return []  # Any cut would seem harmless to an agent that scores nothing.
        if not any(self.objective.cost(episode) for _, episode in attempts):
            lab.note(f"The agent's episodes cost no {self.objective.minimize}, so there is nothing to save.")
            return []
        chain = Chain([Version(parent, attempts)], self.objective, self.tolerance, lab, self.tailor.screens)
        if self.team:
            await self.team.extend(chain)
        if self.writer:
            await self.writer.extend(chain)
        if "function_agent" not in lab.abilities:
            await _ready_made(chain)
        await drop_passages(chain)
        # Small losses may add up to more than the tolerance, so the versions on the way compete too.
        born = {entry.event.candidate for entry in lab.history if isinstance(entry.event, Born)}
        versions = [one for one in chain.versions[1:] if one.candidate.id not in born]
        children = (
            versions if len(versions) <= 3 else [versions[0], versions[len(versions) // 2], versions[-1]]
        )
        for child, _, edits in children:
            lab.record(Born(candidate=child.id, parent=parent.id, edits=edits))
        return [version.candidate for version in children]


async def _ready_made(chain: Chain) -> None:
    lab, (agent, attempts, _) = chain.lab, chain.head
    # Only `examples-for-prompt` reads examples, and with tools they would cost episodes.
    has_use = len(agent.harness.files.get("prompt.md", "")) >= LONG_PROMPT and not lab.tools
    solved = await examples.collect(agent, attempts, lab) if has_use else []
    for saving in FOR_A_HARNESS if is_ours(agent.harness) else FOR_A_PROGRAM:
        while chain.has_budget:
            inputs = RemedyInput(lab.tasks, lab.tools, lab.abilities, (), solved, chain.head.attempts)
            harness, edits = apply(chain.head.candidate.harness, [saving.name], inputs, [saving])
            if not (edits and await chain.extend(harness, edits[0])):
                break
