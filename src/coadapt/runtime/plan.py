"""The search that a project asks for. Its settings are checked here, before anything is spent."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability
from coadapt.core.embedding import Encoder
from coadapt.core.errors import BadInput
from coadapt.core.lab import Editable, Improver
from coadapt.core.objective import Objective
from coadapt.core.overlay import Overlay
from coadapt.core.part import validate
from coadapt.core.record import JsonObject, derive_seed, digest
from coadapt.core.text import paragraphs
from coadapt.decode import Decoding
from coadapt.labelling.labels import read_labels
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.memory import SearchMemory
from coadapt.loop.new_answers import WithNewAnswers
from coadapt.loop.probing import Probes, StatePolicy
from coadapt.loop.recipe import SearchRecipe, load_recipe
from coadapt.loop.search import Search, decoding_phase, harness_phase, weights_phase
from coadapt.loop.slots import Improve, Phase
from coadapt.loop.state import RunState
from coadapt.loop.stream import periods_of
from coadapt.loop.warm_up import WarmedUp
from coadapt.project.agents import kind_of
from coadapt.project.materials import apart_from_held_out
from coadapt.project.settings import LocalModel, Train
from coadapt.project.value import Project
from coadapt.runtime.agreement import MismatchCheck
from coadapt.runtime.backends import require_torch
from coadapt.runtime.controller_training import controller_trainer
from coadapt.runtime.model_moves import ModelMoves, plan_moves
from coadapt.runtime.objective import check_objective, economizer, small_test_note, with_cost_as_goal
from coadapt.runtime.probing import Probing
from coadapt.runtime.proposers import describe_agent, is_trainable
from coadapt.runtime.runtime import Runtime
from coadapt.store.memory import MemoryFile
from coadapt.tailor.decoding import DecoderChoice
from coadapt.tailor.improver import Tailor
from coadapt.tailor.proposers.forge import Forging
from coadapt.tailor.proposers.revising import Revising
from coadapt.tailor.remedies.edits import add_to_prompt
from coadapt.tailor.savings.improver import Economizer
from coadapt.tailor.slots import Need, ProposerContext
from coadapt.tailor.users_words import UsersWords
from coadapt.taskset import Splits
from coadapt.training.materials import Materials

if TYPE_CHECKING:
    from coadapt.models.local.network import Network
    from coadapt.training.recipe import TrainRecipe

_WHO_PROPOSES = {"name", "url", "command", "extra", "episodes"}


@dataclass(frozen=True)
class TrainStage:
    """A `[train]` table, and its recipe."""

    train: Train
    recipe: "TrainRecipe"

    def improver(self, network: "Network", runtime: Runtime, materials: Materials) -> Improver:
        from coadapt.training.data.demonstrations import Demonstrations
        from coadapt.training.improver import Training

        demonstrations = Demonstrations(network) if self.train.references else None
        judge, learners = runtime.judge, runtime.learners(self.train)
        training = Training(
            network, self.recipe, self.train.method, demonstrations, judge, learners, materials
        )
        return training if self.recipe.staleness else MismatchCheck(training)


@dataclass(frozen=True)
class SearchPlan:
    recipe: SearchRecipe
    tailor: Tailor | Economizer | None
    objective: Objective | None
    stages: tuple[TrainStage, ...]
    """None, the training, or a warm-up and then the training."""
    decoding: Decoding
    proposer: str
    """A hash of who proposes, if anyone does."""
    notes: tuple[str, ...]
    abilities: frozenset[Ability]
    """What the search should know of the agent, beside what its back end can do."""
    moves: ModelMoves | None
    memory: SearchMemory | None
    editable: Editable | None
    materials: Materials = field(default_factory=Materials)
    probing: Probing | None = None
    encoder: Encoder | None = None
    has_overlay: bool = False

    @property
    def versions(self) -> dict[str, str]:
        return {
            **({"objective": digest(self.objective.model_dump())} if self.objective else {}),
            "search": self.recipe.id,
            "phases": digest([bool(self.tailor), bool(self.stages), *self.decoding.choose]),
            "train": digest(
                [[stage.recipe.id, stage.recipe.calibrate, stage.train.references] for stage in self.stages]
            ),
            "proposer": self.proposer,
            **({"probes": self.probing.version} if self.probing else {}),
            **({"policy": digest(self.materials.policy)} if self.materials.policy else {}),
            **({"labels": self._reward_version} if self._reward_version else {}),
            **({"moves": self.moves.version} if self.moves else {}),
        }

    @property
    def _reward_version(self) -> str:
        is_used = any(stage.recipe.reward_model or stage.recipe.flags.needs_labels for stage in self.stages)
        return digest([self.materials.labels, self.materials.criteria]) if is_used else ""

    @property
    def tested_agents(self) -> int:
        """The most agents that the final test will run."""
        return (4 if self.tailor and self.stages else 2) + bool(self.decoding.choose)

    def could_make(self, agent: Candidate, start: Candidate) -> bool:
        """Whether `agent` differs from `start` only in a harness or weights that this search may change."""
        harness = agent.harness if self.tailor else start.harness
        return agent == start.but(harness=harness, weights=agent.weights if self.stages else start.weights)

    def search(self, runtime: Runtime, state: RunState, splits: Splits, start: Candidate) -> Search:
        for note in self.notes:
            state.note(note)
        if self.objective and (warning := small_test_note(self.objective, state.score_range, splits.test)):
            state.note(warning)
        executor = runtime.executor
        tools = frozenset[Ability]({"runs_task_tools"} if runtime.kernel.runs_task_tools else ())
        lab = RunLab(
            state,
            runtime.kernel,
            TaskSampler(splits.train, derive_seed(state.runner.seed, "train"), new=splits.new),
            executor.backend.abilities | self.abilities | tools,
            runtime.proposer.proposer if runtime.proposer else None,
            executor.model_of,
            self.recipe.blind,
            editable=self.editable,
            controller=controller_trainer(runtime),
            vet=_users_words(start, splits, runtime),
            encoder=self.encoder,
            probe=self.probing.gate(start, splits, state, runtime) if self.probing else None,
        )
        validation = TaskSampler(
            splits.validation, derive_seed(state.runner.seed, "validation"), new=splits.new
        )
        stream = periods_of(splits, self.recipe.stream, state.runner.seed) if self.recipe.stream else ()
        at_once = self.recipe.survivors if runtime.pool else 1
        return Search(
            lab,
            validation,
            self.recipe,
            start,
            at_once,
            self.objective,
            stream=stream,
            preface=self._preface(start),
        )

    def _preface(self, start: Candidate) -> StatePolicy | None:
        policy = self.materials.policy
        if not (policy and self.tailor) or "function_agent" in self.abilities:
            return None
        text, harness = f"Keep this policy:\n{policy.text}", start.harness
        if not self.has_overlay:
            return StatePolicy(add_to_prompt(harness, text))
        told = (overlay := Overlay.of(harness)).instructions
        return (
            None
            if text in told
            else StatePolicy(overlay.but(instructions=paragraphs(told, text)).onto(harness))
        )

    def phases(self, runtime: Runtime) -> list[Phase]:
        phases = [harness_phase(self.tailor, self.tailor.making)] if self.tailor else []
        if self.moves:
            phases[0] = replace(phases[0], improver=self.moves.improver(runtime))
        if self.stages and (network := runtime.network):
            materials = replace(self.materials, backend=runtime.executor.backend)
            *warm_up, training = (stage.improver(network, runtime, materials) for stage in self.stages)
            trains: Improve = WarmedUp(warm_up[0], training) if warm_up else training
            phases.append(weights_phase(WithNewAnswers(trains) if self.tailor else trains))
        if ladders := self.decoding.ladders:
            choice = DecoderChoice(ladders, self.decoding.max_cost, runtime.decoders.needs_adapter)
            phases.append(decoding_phase(choice))
        return phases


def plan_phases(project: Project, only: str | None, splits: Splits | None = None) -> SearchPlan:
    settings = project.settings
    is_function = "agent" in project.functions
    local = isinstance(settings.model, LocalModel) and not is_function
    if only not in (None, "harness", "weights"):
        raise BadInput(f'`only` is "harness" or "weights", not {only!r}.')
    if is_function:
        _check_function_agent(project, only)
    if only == "weights" and not local:
        raise BadInput("A hosted model's weights cannot be trained. Leave out --only, or use a local model.")
    held_out = [path for path in project.task_files() if path != project.tasks.get("train")]
    settings.decoding.check(project.root, local, [*held_out, *project.scorer_files])
    decoding = settings.decoding.but(choose=()) if only else settings.decoding
    recipe = load_recipe(settings.search, project.root)
    if settings.objective:
        check_objective(settings.objective, project)
        recipe = with_cost_as_goal(recipe, project)
    if (probing := Probing.of(project)) and probing.gates.probes and Probes() not in recipe.gates:
        recipe = recipe.but(gates=(*recipe.gates, Probes()))
    if "proposer" in project.functions:
        recipe = _with_one_request_for_each_child(recipe)
    if is_function and any(getattr(source, "form", None) == "prompt" for source in recipe.proposers):
        raise BadInput(
            '`search`: form = "prompt" adds instructions to the agent\'s requests, and a function makes '
            "those itself. Leave out `form`."
        )
    if recipe.blind and (only == "weights" or decoding.choose or settings.train.model_fields_set):
        raise BadInput(
            "[search]: a blind search is shown no scores, so it can neither train nor choose a decoder. "
            "Remove [train], `choose` under [decoding] and `--only weights`, or choose another method."
        )
    if recipe.frozen and (only == "weights" or settings.train.model_fields_set):
        raise BadInput(
            "[search]: this search keeps the weights frozen. Remove [train] and `--only weights`, or set "
            "`frozen = false`."
        )
    has = _facts(project, recipe, trains=local and only != "harness")
    recipe.check(settings.search.method, has)
    stages = _stages(project, recipe) if "weights" in has else ()
    asks, proposer = any(stage.recipe.flags.asks_proposer for stage in stages), settings.proposer
    if asks and not proposer:
        raise BadInput("[train]: the expert of this method is the proposer. Add [proposer] to coadapt.toml.")
    kind = kind_of(project)
    context = ProposerContext(kind.propose, has, project.root, describe_agent(project), settings.objective)
    tailor = None if only == "weights" else economizer(recipe.tailor(context), recipe, context, project)
    who = digest(proposer.model_dump(include=_WHO_PROPOSES, exclude_defaults=True)) if proposer else ""
    notes = (_grounds(project),) if recipe.blind else ()
    abilities = frozenset[Ability]({"function_agent"} if is_function else ())
    abilities |= frozenset[Ability]({"embeddings"} if project.named_encoder else ())
    memory = _memory(project) if recipe.memory and tailor else None
    moves = None if only else plan_moves(project, recipe, context, tailor)
    who = who if tailor or asks else ""
    return SearchPlan(
        recipe,
        tailor,
        settings.objective,
        stages,
        decoding,
        who,
        notes,
        abilities,
        moves,
        memory,
        kind.editable,
        _materials(project, stages, splits),
        probing,
        project.named_encoder,
        bool(settings.agent),
    )


def _materials(project: Project, stages: Sequence[TrainStage], splits: Splits | None) -> Materials:
    by_each = any(stage.recipe.reward_model and stage.recipe.reward_model.by_each for stage in stages)
    labels = read_labels(project.folder, by_each) if stages else []
    labels = apart_from_held_out(labels, splits) if splits else labels
    materials = Materials(labels, project.policy(), project.criteria(), project.encoder, root=project.root)
    roles = tuple(name for name, role in project.settings.roles.items() if not role.model)
    materials = replace(materials, roles=roles, dials=tuple(project.settings.dials))
    for stage in stages:
        from coadapt.training.recipe import check_materials

        check_materials(stage.recipe, stage.train.method, materials)
    return materials


def _users_words(start: Candidate, splits: Splits, runtime: Runtime) -> UsersWords | None:
    if not any(task.recorded for task in splits.train):
        return None
    tools = {tool.model_dump_json() for tool in runtime.kernel.tools}
    return UsersWords(start.harness, (*splits.train, *splits.validation), "\n".join(tools))


def _memory(project: Project) -> SearchMemory:
    file = MemoryFile(project.shared_memory or project.store / "memory.sqlite")
    return SearchMemory(file, project.redactor().redact_json)


def _check_function_agent(project: Project, only: str | None) -> None:
    if only == "weights":
        raise BadInput("A function calls its own model, whose weights cannot be trained. Leave out `only`.")
    if project.settings.roles or project.settings.dials:
        raise BadInput("A function calls its own model, so it takes no `roles` or `dials`. Leave them out.")
    if not project.editable:
        raise BadInput(
            'There is nothing to improve. Give `editable` the agent\'s texts: {"prompt.md": "..."}.'
        )
    if not project.has_proposer:
        raise BadInput(
            'Someone has to write the edits. Give `proposer` a model, as in {"name": "...", "url": "..."}, '
            "or a function."
        )


def _with_one_request_for_each_child(recipe: SearchRecipe) -> SearchRecipe:
    """A function writes files. It cannot write the report and the briefs that `forge` asks for first."""
    sources = (Revising(tasks=16) if isinstance(source, Forging) else source for source in recipe.proposers)
    return recipe.but(proposers=tuple(sources))


def _facts(project: Project, recipe: SearchRecipe, trains: bool) -> frozenset[Need]:
    facts: dict[Need, object] = {
        "scores": not recipe.blind,
        "proposer": project.has_proposer,
        "pupil": is_trainable(project),
        "weights": trains and not (recipe.blind or recipe.frozen),
        "harness": not project.has_own_agent,
        "objective": project.settings.objective,
        "team": project.settings.roles and not project.has_own_agent,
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


def _stages(project: Project, search: SearchRecipe) -> tuple[TrainStage, ...]:
    require_torch()
    from coadapt.training.recipe import load_recipe

    def stage(table: JsonObject, where: str) -> TrainStage:
        train = validate(Train, table, where)
        return TrainStage(train, load_recipe(train.method, train.model_extra or {}, project.root))

    training = stage(search.train | project.settings.train.model_dump(exclude_unset=True), "[train]")
    return (stage(search.warm_up, "[search] warm_up"), training) if search.warm_up else (training,)
