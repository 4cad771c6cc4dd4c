"""Which episodes are sampled for an update, in a lab whose scores are scripted."""

import itertools
from pathlib import Path

import pytest
from support.recipes import recipe, write_required_files
from support.training import episode

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.errors import BadInput
from coadapt.core.record import derive_seed
from coadapt.core.task import Task
from coadapt.training.improver import Training
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.sampling import RolloutSampler

START = Candidate(harness=Harness(files={}))
LATER = START.but(weights="later")


class Lab:
    """The task "easy" is always solved, and "fair" every other time."""

    tasks = (Task(id="easy", input=""), Task(id="fair", input=""))
    seed = staticmethod(derive_seed)

    def __init__(self):
        self.trials, self._task_order = [], itertools.cycle(self.tasks)

    def allowance(self):
        return 1000

    def draw(self, count):
        return list(itertools.islice(self._task_order, count))

    async def run(self, trials):
        self.trials += trials
        return [
            episode(trial.task.id == "easy" or n % 2).but(task=trial.task.id, candidate=trial.candidate.id)
            for n, trial in enumerate(trials)
        ]


def sampler_for(settings, lab, pairs=None):
    return RolloutSampler(settings, RolloutContext(lab, settings, None, START, START), None, pairs)


async def test_depo_stops_paying_for_a_task_that_is_always_solved():
    settings = recipe("depo", Path(), samples=10, tasks_per_update=2, keep={"learnable": {"explore": 0}})
    sampler = sampler_for(settings, Lab())
    drawn = [[group[0].task for group in (await sampler(START, step))[0]] for step in range(2)]
    assert drawn == [["easy", "fair"], ["fair"]]


async def test_a_baseline_is_rolled_out_once_and_by_the_starting_weights():
    lab = Lab()
    sampler = sampler_for(recipe("pvpo", Path(), samples=2, tasks_per_update=2), lab)
    for step in range(2):
        groups, _ = await sampler(LATER, step)
    assert [{one.candidate for one in group.baseline} for group in groups] == [{START.id}] * 2
    assert len(lab.trials) == 12


async def test_simplemix_adds_a_given_pair_for_each_that_the_model_made(tmp_path):
    write_required_files(tmp_path)
    given = [episode(1), episode(0)]
    sampler = sampler_for(recipe("simplemix", tmp_path, tasks_per_update=2), Lab(), itertools.repeat(given))
    groups, rewards = await sampler(START, 0)
    assert (groups[2:], len(rewards)) == ([given], 8)


def test_what_a_recipe_names_is_tried_before_any_episode(network, tmp_path):
    write_required_files(tmp_path)
    Training(network, recipe("simplemix", tmp_path), "simplemix", None)
    with pytest.raises(BadInput, match="learns from references"):
        Training(network, recipe("hpt", tmp_path), "hpt", None)
    (tmp_path / "pairs.jsonl").write_text('{"question": "a", "answer": "b"}')
    with pytest.raises(BadInput, match="holds no pairs"):
        Training(network, recipe("simplemix", tmp_path), "simplemix", None)
