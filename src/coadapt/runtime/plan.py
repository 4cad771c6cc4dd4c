"""The search that a project asks for. Its settings are checked here, before anything is spent."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from coadapt.core.candidate import Candidate
from coadapt.core.errors import BadInput
from coadapt.core.lab import Improver
from coadapt.core.part import validate
from coadapt.core.record import JsonObject, derive_seed, digest
from coadapt.decode import Decoding
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.recipe import SearchRecipe, load_recipe
from coadapt.loop.search import Search, decoding_phase, harness_phase, weights_phase
from coadapt.loop.slots import Phase
from coadapt.loop.state import RunState
from coadapt.loop.warm_up import WarmedUp
from coadapt.project.agents import kind_of
from coadapt.project.settings import LocalModel, TaskFiles, Train
from coadapt.project.value import Project
from coadapt.runtime.agreement import MismatchCheck
from coadapt.runtime.backends import require_torch
from coadapt.runtime.proposers import describe_agent, is_trainable
from coadapt.runtime.runtime import Runtime
from coadapt.tailor.decoding import DecoderChoice
from coadapt.tailor.improver import Tailor
from coadapt.tailor.slots import Need, ProposerContext
from coadapt.taskset import Splits

if TYPE_CHECKING:
    from coadapt.models.local.network import Network
    from coadapt.training.recipe import TrainRecipe


@dataclass(frozen=True)
class TrainStage:
    """A `[train]` table, and its recipe."""

    train: Train
    recipe: "TrainRecipe"

    def improver(self, network: "Network", runtime: Runtime) -> Improver:
        from coadapt.training.data.demonstrations import Demonstrations
        from coadapt.training.improver import Training

        demonstrations = Demonstrations(network) if self.train.references else None
        judge, learners = runtime.backends.get("judge", runtime.runner.backend), runtime.learners(self.train)
        training = Training(network, self.recipe, self.train.method, demonstrations, judge, learners)
        return training if self.recipe.staleness else MismatchCheck(training)


@dataclass(frozen=True)
class SearchPlan:
    recipe: SearchRecipe
    tailor: Tailor | None
    courses: tuple[TrainStage, ...]
    """None, the training, or a warm-up and then the training."""
    decoding: Decoding
    proposer: str
    """A hash of who proposes, if anyone does."""
    notes: tuple[str, ...]

    @property
    def versions(self) -> dict[str, str]:
        return {
            "search": self.recipe.id,
            "phases": digest([bool(self.tailor), bool(self.courses), *self.decoding.choose]),
            "train": digest([[course.recipe.id, course.train.references] for course in self.courses]),
            "proposer": self.proposer,
        }

    @property
    def cells(self) -> int:
        """The most agents that the final test will run."""
        return (4 if self.tailor and self.courses else 2) + bool(self.decoding.choose)

    def search(self, runtime: Runtime, rollouts: RunState, splits: Splits, start: Candidate) -> Search:
        for note in self.notes:
            rollouts.note(note)
        runner = runtime.runner
        lab = RunLab(
            rollouts,
            runner.kernel,
            TaskSampler(splits.train, derive_seed(rollouts.seed, "train")),
            runner.backend.abilities,
            runtime.hired.proposer if runtime.hired else None,
            runner.model_of,
            self.recipe.blind,
        )
        validation = TaskSampler(splits.validation, derive_seed(rollouts.seed, "validation"))
        return Search(lab, validation, self.recipe, start, self.recipe.survivors if runtime.pool else 1)

    def phases(self, runtime: Runtime) -> list[Phase]:
        phases = [harness_phase(self.tailor)] if self.tailor else []
        if self.courses and (network := runtime.network):
            *warm_up, training = (course.improver(network, runtime) for course in self.courses)
            phases.append(weights_phase(WarmedUp(warm_up[0], training) if warm_up else training))
        if ladders := self.decoding.ladders:
            choice = DecoderChoice(ladders, self.decoding.max_cost, runtime.decoders.needs_adapter)
            phases.append(decoding_phase(choice))
        return phases


def plan_phases(project: Project, only: str | None) -> SearchPlan:
    settings = project.settings
    local = isinstance(settings.model, LocalModel)
    if only not in (None, "harness", "weights"):
        raise BadInput(f'`only` is "harness" or "weights", not {only!r}.')
    if only == "weights" and not local:
        raise BadInput("A hosted model's weights cannot be trained. Leave out --only, or use a local model.")
    tasks = settings.tasks
    held_out = [tasks.validation, tasks.test] if isinstance(tasks, TaskFiles) else [tasks]
    names = filter(None, (*held_out, settings.references, settings.scorer.rpartition(":")[0]))
    settings.decoding.check(project.root, local, [project.root / Path(name).expanduser() for name in names])
    decoding = settings.decoding.but(choose=()) if only else settings.decoding
    recipe = load_recipe(settings.search, project.root)
    if recipe.blind and (only == "weights" or decoding.choose or settings.train.model_fields_set):
        raise BadInput(
            "[search]: a blind search is shown no scores, so it can neither train nor choose a decoder. "
            "Remove [train], `choose` under [decoding] and `--only weights`, or choose another method."
        )
    has = _facts(project, recipe, trains=local and only != "harness")
    recipe.check(settings.search.method, has)
    courses = _courses(project, recipe) if "weights" in has else ()
    asks, proposer = any(course.recipe.flags.asks_proposer for course in courses), settings.proposer
    if asks and not proposer:
        raise BadInput("[train]: the expert of this method is the proposer. Add [proposer] to coadapt.toml.")
    context = ProposerContext(kind_of(project).propose, has, project.root, describe_agent(project))
    tailor = None if only == "weights" else recipe.tailor(context)
    who = digest(proposer.model_dump(include={"name", "url", "command"})) if proposer else ""
    notes = (_grounds(project),) if recipe.blind else ()
    return SearchPlan(recipe, tailor, courses, decoding, who if tailor or asks else "", notes)


def _facts(project: Project, recipe: SearchRecipe, trains: bool) -> frozenset[Need]:
    facts: dict[Need, object] = {
        "scores": not recipe.blind,
        "proposer": project.settings.proposer,
        "pupil": is_trainable(project),
        "weights": trains and not recipe.blind,
        "harness": not project.settings.agent,
    }
    return frozenset(need for need, fact in facts.items() if fact)


def _grounds(project: Project) -> str:
    """What the verdict of a blind search rests on."""
    said = "The search read no score: its standings are the agent's own preferences, with 50% for a tie."
    if project.settings.scorer != "judge":
        return f"{said} Only the final test rests on the scorer."
    if project.settings.judge.model:
        return f"{said} The verdict rests on the grades of the judge."
    return (
        f"{said} The same model grades the test, so the verdict shows what it prefers and not what is right. "
        "For a second opinion, name another model under [judge]."
    )


def _courses(project: Project, search: SearchRecipe) -> tuple[TrainStage, ...]:
    require_torch()
    from coadapt.training.recipe import load_recipe

    def course(table: JsonObject, where: str) -> TrainStage:
        train = validate(Train, table, where)
        return TrainStage(train, load_recipe(train.method, train.model_extra or {}, project.root))

    training = course(search.train | project.settings.train.model_dump(exclude_unset=True), "[train]")
    return (course(search.warm_up, "[search] warm_up"), training) if search.warm_up else (training,)
