"""DSPy's BootstrapFewShot family and MIPROv2, over one `Predict`."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import dspy
from dspy.utils.exceptions import AdapterParseError

from coadapt.core.task import Task
from comparison.arena import Arena, Rollout, Say
from comparison.design import PROPOSAL_TOKENS, REPLY_TOKENS, THREADS, Cell, Design
from comparison.embedding import embedder
from comparison.programs import Inputs, Program
from comparison.serving import Urls

MIPRO_CANDIDATES = 4
"""Of instructions, and of sets of examples. The budget pays for about as many trials."""
NEIGHBOURS, NEIGHBOURS_WITH_LABELS = 4, 8


class Served(dspy.LM):
    """DSPy knows nothing of a local model. Ours obeys a JSON schema, so DSPy may constrain its replies."""

    supports_response_schema = True
    supported_params = frozenset({"response_format"})


class Agent(dspy.Module):
    def __init__(self, program: Program, play: Callable[[str, Say], Rollout]) -> None:
        super().__init__()
        fields = {name: (str, dspy.InputField()) for name in program.fields}
        if program.labels:
            fields[program.output] = (Literal[program.labels], dspy.OutputField())
        else:
            fields[program.output] = (str, dspy.OutputField(desc=program.guide))
        self.move = dspy.Predict(dspy.Signature(fields, program.instruction))
        self.play = play

    def forward(self, task: str) -> dspy.Prediction:
        return dspy.Prediction(score=self.play(task, partial(_say, self.move)).score)


def configure(urls: Urls) -> None:
    dspy.configure_cache(enable_disk_cache=False)
    # Under the default adapter, a small model copies the format's placeholders.
    model = _model(urls.agent, REPLY_TOKENS, temperature=0.0)
    dspy.configure(lm=model, adapter=dspy.JSONAdapter(), disable_history=True)


def bootstrap(arena: Arena, urls: Urls, design: Design) -> Cell:
    agent, train, _ = _set_up(arena)
    return _finish(arena, dspy.BootstrapFewShot(metric=_metric).compile(agent, trainset=train))


def random_search(arena: Arena, urls: Urls, design: Design) -> Cell:
    """It takes no budget, so its candidates are run one by one, in its own order, until ours is spent."""
    agent, train, validation = _set_up(arena)
    search = dspy.BootstrapFewShotWithRandomSearch(
        metric=_metric, num_candidate_programs=design.rollouts, num_threads=THREADS
    )
    found = []
    for seed in itertools.takewhile(lambda _: arena.spent < design.rollouts, itertools.count(-3)):
        found += search.compile(agent, trainset=train, valset=validation, restrict=[seed]).candidate_programs
    return _finish(arena, max(found, key=lambda candidate: candidate["score"])["program"])


def nearest(arena: Arena, urls: Urls, design: Design) -> Cell:
    """KNNFewShot, asked afresh at each move. It searches for nothing, so it spends no rollout."""
    agent, _, _ = _set_up(arena)
    program = arena.program
    moves = [
        dspy.Example(**inputs, **{program.output: output}).with_inputs(*inputs)
        for inputs, output in itertools.chain(*arena.worked.values())
    ]
    count = NEIGHBOURS_WITH_LABELS if program.labels else NEIGHBOURS
    # By default it would replace the neighbours' right outputs with the model's own, at every request.
    optimiser = dspy.KNNFewShot(count, moves, dspy.Embedder(embedder()), max_bootstrapped_demos=0)
    return arena.finish(partial(_say, optimiser.compile(agent.move)), f"The {count} nearest examples.")


def mipro(arena: Arena, urls: Urls, design: Design) -> Cell:
    """A run with no trials shows what preparing costs. The real one repeats that, and spends the rest."""
    agent, train, validation = _set_up(arena)
    optimiser = dspy.MIPROv2(
        metric=_metric,
        prompt_model=_model(urls.proposer, PROPOSAL_TOKENS, temperature=1.0),
        auto=None,
        num_candidates=MIPRO_CANDIDATES,
        num_threads=THREADS,
        seed=design.seed,
    )
    run = partial(
        optimiser.compile,
        agent,
        trainset=train,
        valset=validation,
        minibatch=False,
        program_aware_proposer=False,
        data_aware_proposer=False,
    )
    run(num_trials=0)
    trials = max(math.ceil((design.rollouts - arena.spent) / len(validation)), 1)
    arena.restart_count()
    return _finish(arena, run(num_trials=trials))


def _set_up(arena: Arena) -> tuple[Agent, list[dspy.Example], list[dspy.Example]]:
    """An example's input names its task. A training example also holds one right move, to be shown."""
    splits, program = arena.splits, arena.program
    tasks = {task.id: task for task in (*splits.train, *splits.validation)}

    def labelled(task: Task) -> dspy.Example:
        inputs, output = arena.example(task)
        return dspy.Example(task=task.id, **inputs, **{program.output: output}).with_inputs("task")

    return (
        Agent(program, lambda name, say: arena.rollout(tasks[name], say)),
        [labelled(task) for task in splits.train],
        [dspy.Example(task=task.id).with_inputs("task") for task in splits.validation],
    )


def _model(url: str, max_tokens: int, temperature: float) -> dspy.LM:
    return Served("openai/local", "chat", temperature, max_tokens, api_base=url, api_key="none", timeout=600)


def _say(move: dspy.Predict, inputs: Inputs) -> str:
    """Where DSPy cannot find its field in a reply, the whole reply is read, as it is for GEPA."""
    try:
        (output,) = move(**inputs).values()
    except AdapterParseError as error:
        return str(error.lm_response)
    return str(output)


def _metric(example: dspy.Example, prediction: dspy.Prediction, trace: Sequence[Any] | None = None) -> float:
    return float(prediction.score)


def _finish(arena: Arena, agent: Agent) -> Cell:
    chosen = f"{len(agent.move.demos)} examples, and: {agent.move.signature.instructions}"
    return arena.finish(partial(_say, agent.move), chosen)
