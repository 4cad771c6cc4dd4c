"""A method's whole recipe at work in a world, with scripted drafts, training and opinions."""

import json
from dataclasses import dataclass, field, replace

from support.worlds import events, name_of, named

from coadapt.core.chat import Message, Reply
from coadapt.core.history import Born, Edit
from coadapt.core.lab import Answer, Trial
from coadapt.loop.budget import Budget
from coadapt.loop.recipe import SearchSettings
from coadapt.loop.search import harness_phase, weights_phase
from coadapt.tailor.remedies.proposals import Proposal
from coadapt.tailor.slots import Drafter, ProposerContext


def draft(name, module="memory", treats=None, copies=()):
    """An edit that adds `/name` to the harness. It is proposed only where a fault that it `treats` shows."""
    return Edit(name=name, module=module, reason=treats or "", diff="", copies=copies)


def has(name, edit):
    return edit in name.split("/")


async def training(parent, lab):
    """It samples four tasks for each update, as long as it may, and its child's name ends in `/trained`."""
    updates = 0
    while lab.allowance() >= 4:
        updates += 1
        sample = lab.seed(updates)
        await lab.run([Trial(candidate=parent, task=t, temperature=1, sample=sample) for t in lab.draw(4)])
    child = named(f"{name_of(parent)}/trained")
    await lab.admit(child, parent)
    lab.record(Born(candidate=child.id, parent=parent.id, method="scripted"))
    return [child]


@dataclass
class Scene:
    """`proposer(record)` and `agent(instructions, record)` give the opinions. `trials` is what really ran."""

    world: object
    play: object
    drafts: tuple = ()
    proposer: object = None
    agent: object = None
    trains: bool = False
    episodes: int = 400
    tasks: int = 24
    seed: int = 0
    trials: list = field(default_factory=list)

    async def run(self, method, **keys):
        """The name of the winner. Each call is another run, unless `seed` is set back."""
        self.seed += 1
        shape, budget = SearchSettings(method=method, **keys), Budget(episodes=self.episodes)
        search = await self.world.search(
            self.play, seed=self.seed, tasks=self.tasks, budget=budget, shape=shape
        )
        runner, self.trials = search.lab.state.runner, []
        execute = runner.execute

        async def logged(trial, *rest):
            episode = await execute(trial, *rest)
            self.trials.append(trial)
            return episode

        runner.execute, self.search = logged, search
        search.lab = replace(
            search.lab,
            proposer=self.proposer and self._ask,
            model_of=lambda _: self._consult,
            blind=search.recipe.blind,
        )
        drafters = tuple(one for one in search.recipe.proposers if isinstance(one, Drafter))
        recipe = search.recipe.but(proposers=drafters)
        tailor = recipe.tailor(ProposerContext(self._library, frozenset(), None))
        phases = [harness_phase(tailor), *[weights_phase(training)] * (self.trains and not recipe.blind)]
        return name_of(await search.run(phases))

    def events(self, kind):
        return events(self.search, kind)

    def ran(self, split):
        return {name_of(trial.candidate) for trial in self.trials if trial.task.id.startswith(split)}

    async def _library(self, parent, attempts, faults, lab):
        kinds, name = {"", *(fault.kind for fault in faults)}, name_of(parent)
        courses = [each if isinstance(each, tuple) else (each,) for each in self.drafts]
        return [
            Proposal(named("/".join([name, *(edit.name for edit in edits)])).harness, edits)
            for edits in courses
            if edits[0].reason in kinds and not has(name, edits[0].name)
        ]

    async def _ask(self, question):
        return Answer(text=self.proposer(json.loads(question.text)))

    async def _consult(self, request):
        system, user = request.messages
        said = self.agent(system.content, json.loads(user.content))
        return Reply(message=Message(role="assistant", content=said))
