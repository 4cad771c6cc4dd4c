"""`train`: run one training method on a data file, with no project and no harness."""

import json
import logging
import math
import shutil
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, JsonValue

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.errors import BadInput
from coadapt.core.history import Trained
from coadapt.core.part import validate
from coadapt.core.record import JsonObject, Record, digest
from coadapt.core.task import Task
from coadapt.evaluation.grader import Grader
from coadapt.evaluation.runner import Runner
from coadapt.loop.lab import TaskSampler
from coadapt.pages.curves import TRAINING, training_curves
from coadapt.pages.html import render
from coadapt.project.agents import EPISODES_AT_ONCE
from coadapt.project.value import PathLike
from coadapt.runtime.backends import require_torch
from coadapt.runtime.standalone import BareExecutor, StandaloneLab
from coadapt.runtime.waiting import wait_for
from coadapt.store.blobs import write_whole
from coadapt.store.database import write_store
from coadapt.taskset import guess_scorer, is_own_scorer, open_scorer, read_tasks, solution, text_only
from coadapt.training.data.examples import Examples, read_examples
from coadapt.training.materials import Materials
from coadapt.training.recipe import TrainRecipe, load_recipe

if TYPE_CHECKING:
    from coadapt.training.improver import Training
    from coadapt.training.sampling import UpdateData

logger = logging.getLogger(__name__)

RESULT, CURVES, CHECKPOINT = "training.json", "training.html", ".checkpoint"
TASK_UPDATES = 20

_START = Candidate(harness=Harness(files={}))


class Options(Record):
    """The keyword options of `train`."""

    method: str = "rft"
    updates: int | None = Field(default=None, ge=1)
    seed: int = 0
    merged: bool = False
    scorer: str | None = None
    reply_tokens: int = Field(default=256, ge=1)


class TrainingResult(Record):
    """The result of `coadapt.train`. It is also written to `training.json`."""

    format: Literal[1] = 1
    """The version of this record."""
    method: str
    """The training method."""
    data: Literal["tasks", "pairs", "labels", "chats"]
    """The kind of data that the file was read as."""
    export: Literal["peft", "merged", "classifier"] | None = None
    """The form in which the weights were written, or None if nothing was learned."""
    updates: tuple[JsonObject, ...] = ()
    """The figures of each update, such as its loss and its mean reward."""
    held_out: int = 0
    """How many given examples were kept out of training, to measure `before` and `after` on."""
    left_out: int = 0
    """How many given examples could not be used, such as those longer than the model's context."""
    before: dict[str, float] = Field(default={})
    """The figures of the starting model on the held-out examples."""
    after: dict[str, float] = Field(default={})
    """The figures of the trained model on the held-out examples."""
    notes: tuple[str, ...] = ()
    """Warnings that were given along the way."""
    inputs: dict[str, str]
    """Hashes of the data, model, recipe, options and scorer, by which a resumed run is recognised."""


def train(
    data: PathLike,
    *,
    model: PathLike,
    to: PathLike,
    settings: Mapping[str, JsonValue] | None = None,
    on_update: Callable[[Trained], None] | None = None,
    **options: object,
) -> TrainingResult:
    """Train a local model on a file of tasks, chats or preferences, with no project and no harness.

    Called again with the same arguments, it resumes.

    Args:
        data: The file to learn from.
        model: The model's folder, or its name on the Hugging Face Hub.
        to: A new or empty folder for the weights, `training.json` and `training.html`.
        settings: Changes to the method's recipe, with the keys of `[train]`.
        on_update: Called after each update, with its figures.
        **options: `method` is the training method, `"rft"` by default. `updates` is how many updates to make:
            by default one pass over given replies, or 20 on tasks. `seed` fixes the order and the samples.
            `merged=True` writes a whole model in place of an adapter. For tasks, `scorer` names the scorer,
            and `reply_tokens` limits a reply, to 256 by default.

    Raises:
        BadInput: The data does not suit the method, or `to` holds something else.

    Example:
        ```python
        import json
        from pathlib import Path

        pairs = [{"prompt": f"Is {n} over 0?", "chosen": "yes", "rejected": "no"} for n in range(1, 21)]
        Path("pairs.json").write_text(json.dumps(pairs))
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        result = coadapt.train("pairs.json", model=model, to="trained", method="dpo")
        print(result.before, result.after)
        ```
    """
    chosen = validate(Options, options, "train")
    recipe = load_recipe(chosen.method, settings or {}, Path(), acts=False)
    if recipe.flags.asks_proposer:
        raise BadInput("`train` has no proposer to be this method's expert. Use `coadapt evolve`.")
    job = _Job(_read(Path(data), recipe, chosen), str(model), Path(to), recipe, chosen)
    require_torch()
    return wait_for(_train(job, on_update or (lambda update: None)))


@dataclass(frozen=True)
class _Job:
    data: Examples | list[Task]
    model: str
    folder: Path
    recipe: TrainRecipe
    options: Options


def _read(path: Path, recipe: TrainRecipe, options: Options) -> Examples | list[Task]:
    """Read the data file. An imitation method takes chats as examples, and any other takes them as tasks."""
    examples, paired, method = read_examples(path), recipe.flags.uses_pairs, options.method
    imitates = recipe.advantage.imitates and not recipe.advantage.needs_demonstrations
    if recipe.loss.scores and paired and not (examples and examples.kind == "pairs"):
        raise BadInput(f"{path}: {method} needs pairs. Give the file `chosen` and `rejected` columns.")
    if recipe.loss.scores and not (examples and examples.kind != "chats"):
        raise BadInput(f"{path}: {method} needs labelled replies, such as `coadapt fork` writes.")
    if examples is None or (examples.kind == "chats" and not imitates):
        return text_only(read_tasks(path, own_scorer=is_own_scorer(options.scorer or "")), path, "`train`")
    if paired and examples.kind != "pairs":
        raise BadInput(f"{path} holds single replies, and {method} compares pairs. Try `kto` or `rft`.")
    flags = recipe.flags
    samples = (
        recipe.reward_model
        or recipe.revise
        or recipe.credit
        or recipe.mix
        or flags.uses_old
        or flags.uses_baseline
    )
    if samples or not (paired or imitates or flags.takes_labels):
        raise BadInput(
            f"{path} holds given replies, and {method} learns from the model's own. Give it a file of "
            f"tasks, or try {'`dpo`, ' * (examples.kind == 'pairs')}`kto` or `rft`."
        )
    return examples


async def _train(job: _Job, on_update: Callable[[Trained], None]) -> TrainingResult:
    async with AsyncExitStack() as stack:
        scorer = None
        if isinstance(job.data, list):
            name = job.options.scorer or guess_scorer(job.data)
            if not job.options.scorer and name == "judge" and all(map(solution, job.data)):
                name = "exact"  # With no judge, references in prose can still be imitated.
            if name == "judge":
                raise BadInput("`train` has no judge. Give --scorer score.py:score, or use `coadapt evolve`.")
            scorer = await stack.enter_async_context(open_scorer(name, Path(), job.data))
        inputs = _inputs(job) | {"scorer": scorer.version if scorer else ""}
        if (finished := _claim(job.folder, inputs)) is not None:
            return finished

        from coadapt.models.local.engine import LocalEngine
        from coadapt.models.local.network import Network
        from coadapt.training.compute.scalar import check_classifies
        from coadapt.training.data.demonstrations import Demonstrations
        from coadapt.training.improver import Training

        network = Network.load(job.model)
        if job.recipe.loss.scores:
            check_classifies(network)
        training = Training(network, job.recipe, job.options.method, Demonstrations(network))
        store = stack.enter_context(write_store(job.folder / CHECKPOINT))
        write_whole(store.folder / RESULT, json.dumps({"inputs": inputs}).encode())
        lab = StandaloneLab(store.blobs, job.options.seed, job.options.updates or TASK_UPDATES, on_update)
        if scorer and isinstance(job.data, list):
            engine = await stack.enter_async_context(aclosing(LocalEngine(network)))
            lab.tasks, lab.deal = job.data, TaskSampler(job.data, lab.seed("deck")).deal
            execute = BareExecutor(engine, store.blobs, job.options.reply_tokens)
            lab.runner = Runner(
                store,
                execute,
                Grader(scorer),
                digest(inputs),
                scorer.version,
                lab.root_seed,
                EPISODES_AT_ONCE,
            )
            training = replace(training, judge=engine, materials=Materials(backend=engine))
        result = await _learn(job, training, lab, inputs)
        write_whole(job.folder / CURVES, _page(result, lab))
        write_whole(job.folder / RESULT, result.model_dump_json(indent=2).encode())
        shutil.rmtree(store.folder)
        return result


async def _learn(
    job: _Job, training: "Training", lab: StandaloneLab, inputs: dict[str, str]
) -> TrainingResult:
    result = TrainingResult(method=job.options.method, data="tasks", inputs=inputs)
    lab.start = (await training.starting(_START, lab)).weights
    if isinstance(job.data, Examples):
        children, figures = await _learn_given(job, job.data, training, lab)
        result = result.but(data=job.data.kind, **figures)
    else:
        children = await training(_START.but(weights=lab.start), lab)
    if children and children[0].weights:
        result = result.but(export=_export(job, training, lab.path(children[0].weights)))
    events = [entry.event for entry in lab.history if isinstance(entry.event, Trained)]
    return result.but(updates=tuple(e.figures | {"reward": e.reward} for e in events), notes=tuple(lab.notes))


async def _learn_given(
    job: _Job, examples: Examples, training: "Training", lab: StandaloneLab
) -> tuple[list[Candidate], dict[str, object]]:
    """Train on given replies, and measure before and after on a held-out tenth of their prompts."""
    from coadapt.training.data.episodes import ExampleEpisodes
    from coadapt.training.learner import Learner

    network, recipe, size = training.network, job.recipe, job.recipe.tasks_per_update
    taught, kept_out = (
        ExampleEpisodes(network, rows, recipe.loss.scores) for rows in examples.split(job.options.seed)
    )
    stream, updates = (
        taught.endless(lab.seed("order")),
        job.options.updates or math.ceil(len(taught) / size),
    )

    async def source(_: Candidate, step: int) -> "UpdateData":
        groups = [next(stream) for _ in range(min(size, len(taught)) if step < updates else 0)]
        return groups, [episode.value or 0.0 for group in groups for episode in group]

    start = _START.but(weights=lab.start)
    children, tests = await training.learn(start, lab, source), list(kept_out.groups(range(len(kept_out))))
    figures: dict[str, object] = {"held_out": len(tests), "left_out": len(taught.unfit) + len(kept_out.unfit)}
    fixed = recipe.but(reference=recipe.reference.but(rate=0.0), opponents=None)
    for when, candidate in zip(("before", "after"), (start, *children), strict=False):
        weights = lab.path(candidate.weights) if candidate.weights else None
        figures[when] = await Learner(network, fixed, seed=lab.seed(), weights=weights).measure(tests)
    if figures["left_out"]:
        lab.note(
            f"{figures['left_out']} examples were left out: they are longer than {network.context} tokens, "
            "or the chat template rewrites them."
        )
    return children, figures


def _page(result: TrainingResult, lab: StandaloneLab) -> bytes:
    """Render the training curves. For given replies the reward is only their label, so it is left out."""
    curves = training_curves(lab.history)
    shown = [curve for curve in curves if result.data == "tasks" or curve.title != TRAINING["reward"]]
    return render("training.html", method=result.method, notes=result.notes, curves=shown)


def _export(job: _Job, training: "Training", weights: Path) -> str:
    from coadapt.models.local.adapter import Adapter, export_merged, export_peft
    from coadapt.training.compute.scalar import export_classifier

    adapter = Adapter.read(weights)
    if job.recipe.loss.scores:
        export_classifier(training.network, adapter, job.folder)
        return "classifier"
    if job.options.merged:
        export_merged(training.network, adapter, job.folder)
        return "merged"
    export_peft(
        adapter, str(Path(job.model).resolve()) if Path(job.model).is_dir() else job.model, job.folder
    )
    return "peft"


def _inputs(job: _Job) -> dict[str, str]:
    files = sorted(Path(job.model).glob("*")) if Path(job.model).is_dir() else []
    model = [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in files] or job.model
    return {
        "data": digest(job.data),
        "model": digest(model),
        "recipe": job.recipe.id,
        "options": digest(job.options),
    }


def _claim(folder: Path, inputs: dict[str, str]) -> TrainingResult | None:
    """Return the finished result in `folder`, if any. It must be empty, or from a run with these inputs."""
    record = next((path for path in (folder / RESULT, folder / CHECKPOINT / RESULT) if path.is_file()), None)
    if record is None:
        if folder.is_file() or any(path.name != CHECKPOINT for path in folder.glob("*")):
            raise BadInput(
                f"{folder} is not an empty folder. Choose another, so that nothing is overwritten."
            )
        return None
    try:
        stored = json.loads(record.read_bytes())
        changed = [name for name, version in inputs.items() if stored["inputs"][name] != version]
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{record} is not the record of a training run. Choose another folder.") from None
    if changed:
        raise BadInput(
            f"{folder} holds another run. Changed since then: {', '.join(changed)}. "
            "Undo that, or choose another folder."
        )
    if record.parent == folder:
        logger.warning("This run has already finished, so here is its result. Nothing was spent.")
        return validate(TrainingResult, stored, str(record))
    logger.warning("Resuming. What was finished is not run again.")
    return None
