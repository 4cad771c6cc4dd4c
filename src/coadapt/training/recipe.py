"""A training method as data: the parts in each slot, and the settings of sampling and optimisation."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue, model_validator

from coadapt.core.chat import Tokens
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.method import method as find_method
from coadapt.core.part import suggest, validate
from coadapt.core.record import digest
from coadapt.core.slots import Slot, fill, fingerprint
from coadapt.labelling.labels import require_enough
from coadapt.training.batch import Attempt, Group, GroupWithBaseline
from coadapt.training.flags import RecipeFlags
from coadapt.training.materials import Materials
from coadapt.training.reward_models.base import RewardModel
from coadapt.training.reward_models.keeper import ask_rule
from coadapt.training.settings import PEFT_WEIGHTS, Reference, Teacher, TrainSettings
from coadapt.training.slots import (
    Advantage,
    Credit,
    Filter,
    Loss,
    Penalty,
    Reduce,
    Revise,
    Reward,
    Stage,
    StepRule,
    Term,
)

SLOTS = {
    "reward_model": Slot(RewardModel, "train.reward_model"),
    "revise": Slot(Revise, "train.revise", chain=True),
    "rewards": Slot(Reward, "train.rewards", chain=True),
    "keep": Slot(Filter, "train.keep", chain=True),
    "advantage": Slot(Advantage, "train.advantage"),
    "credit": Slot(Credit, "train.credit", chain=True),
    "loss": Slot(Loss, "train.loss"),
    "penalties": Slot(Penalty, "train.penalties", chain=True),
    "reduce": Slot(Reduce, "train.reduce"),
    "step": Slot(StepRule, "train.step"),
}
_ONLY_IF_ON = (
    "warmup_steps",
    "average_weights",
    "reward_model",
    "step",
    "opponents",
    "start",
    "experts",
    "roles",
    "window",
)


class TrainRecipe(TrainSettings):
    """A training method: the parts in each slot, and the settings that they run with.

    One update samples `tasks_per_update` tasks `samples` times each, and makes `epochs` passes over the
    episodes. Each pass takes one optimiser step for every `minibatch_tasks` groups.
    """

    reward_model: RewardModel | None = None
    """A part that rates training episodes in place of the scorer."""
    revise: tuple[Revise, ...] = ()
    """Parts that add, replace or annotate an update's episodes, by running more or by asking a model."""
    rewards: tuple[Reward, ...] = ()
    """Parts that reshape the rewards of each group, in order."""
    keep: tuple[Filter, ...] = ()
    """Filters that choose the tasks and attempts to learn from, in order."""
    advantage: Advantage
    """The part that turns a group's rewards into one advantage for each attempt."""
    credit: tuple[Credit, ...] = ()
    """Parts that redistribute the advantages among turns and tokens, in order."""
    loss: Loss
    """The part that gives each token its loss."""
    penalties: tuple[Penalty, ...] = ()
    """Further terms that are added to the loss of each token."""
    reduce: Reduce
    """The part that sets how the tokens' losses are averaged in an optimiser step."""
    step: StepRule | None = None
    """A part that changes the weights in place of Adam."""

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        for reason in self._conflicts():
            raise ValueError(reason)
        return self

    def _conflicts(self) -> Iterator[str]:
        """An error message for each way in which the parts and settings do not fit together."""
        flags = self.flags
        if self.samples == 1 and flags.compares:
            yield (
                "this method compares the samples of one task, so it learns nothing from `samples = 1`. "
                'Raise `samples`, or use `method = "rft"`'
            )
        if flags.uses_pairs and not (self.keep and self.keep[-1].pairs):
            yield "this loss compares a chosen reply with a rejected one. End `keep` with `best_and_worst`"
        if flags.uses_pairs and self.credit:
            yield "a loss on pairs reads no advantages, so `credit` would do nothing. Remove it"
        if self.reward_model and flags.uses_baseline:
            yield "this method compares with the starting weights' scores, so it takes no `reward_model`"
        if (
            self.reward_model
            and self.reward_model.asked_only
            and not (self.reward_model.labeller and self.reward_model.every == 1)
        ):
            yield "`asked_only` learns from new labels in each update. Give a `labeller`, and no `every`"
        if self.mix and not flags.uses_pairs:
            yield "`mix` adds preference pairs, so it needs a loss on pairs, such as `dpo`"
        if flags.uses_gain and not self.teacher.adapter:
            yield "this method learns from what an adapter changed. Name one as `teacher.adapter`"
        if flags.adds_replies and any(term.uses_old for term in self.terms):
            yield 'this loss would ignore the replies that `revise` adds. Try `loss = "likelihood"`'
        if self.needs_teacher and self.teacher == Teacher() and not flags.instructs_teacher:
            yield "this method needs a teacher. Give `teacher` a `model`, an `adapter` or a `context`"
        expects_teacher = self.teacher != Teacher() or flags.asks_teacher or flags.instructs_teacher
        if expects_teacher and not self.needs_teacher:
            yield "no part of this method listens to a `teacher`. Remove it, or try `on-policy-distill`"
        if not self.needs_reference and (self.reference != Reference() or self.opponents):
            yield "no part of this method reads the `reference`. Remove it, or add the `kl` penalty"
        if self.start and not sum(self.start.values()) > 0:
            yield "the weights of `start` must add up to more than 0"
        if self.loss.scores and (self.needs_reference or self.merge or self.penalties):
            yield "a reward model takes no `penalties`, `max_drift` or `merge`. Remove them"

    @property
    def id(self) -> str:
        """A hash of everything that decides what is learned, including the source of the user's own parts.

        A stored training must keep its id when a setting is added. So `calibrate` stays out, and
        those of `_ONLY_IF_ON` count only when they are on.
        """
        off = [key for key in _ONLY_IF_ON if not getattr(self, key)]
        return digest({key: _describe(x) for key, x in self if key not in ("memory_gb", "calibrate", *off)})

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.loss, *self.penalties)

    @property
    def parts(self) -> tuple[Stage, ...]:
        early = (*filter(None, [self.reward_model]), *self.revise, *self.rewards, *self.keep)
        return (*early, self.advantage, *self.credit, *self.terms, self.reduce, *filter(None, [self.step]))

    @property
    def flags(self) -> RecipeFlags:
        return RecipeFlags.of(self.parts)

    @property
    def needs_teacher(self) -> bool:
        return self.flags.uses_teacher or self.flags.uses_gain

    @property
    def needs_reference(self) -> bool:
        return self.flags.uses_reference or self.max_drift is not None

    @property
    def combines_weights(self) -> bool:
        """Whether the result of training is something other than the weights after its last step."""
        return self.merge is not None or self.average_weights

    @property
    def refills(self) -> bool:
        """Whether more tasks are sampled in place of those for which `keeps` is false."""
        return any(part.refill for part in self.keep)

    def with_parts(self, change: Callable[[Any], Stage]) -> Self:
        """Return this recipe with `change` applied to each part, in the order of `parts`."""
        slots = [(key, getattr(self, key), slot.chain) for key, slot in SLOTS.items() if getattr(self, key)]
        return self.but(**{key: tuple(map(change, x)) if chain else change(x) for key, x, chain in slots})

    def fitted(self, groups: Sequence[Sequence[Episode]]) -> Self:
        """Return this recipe with its `rewards` parts fitted to the groups of an update.

        Each part is fitted to the rewards that the parts before it give.
        """
        shaped, rewards = [group for group in map(self._attempts, groups) if group], []
        for reward in self.rewards:
            rewards.append(reward.fit(shaped) if shaped else reward)
            shaped = (
                [_shaped(rewards[-1], group) for group in shaped] if len(rewards) < len(self.rewards) else []
            )
        return self.but(rewards=tuple(rewards))

    def keeps(self, episodes: Sequence[Episode]) -> bool:
        """Whether an update would learn anything from these episodes of one task."""
        return any(
            self.credit or self.moves(advantage) for advantage in self.advantages(self.group(episodes))
        )

    def trains_on(self, tokens: Tokens) -> bool:
        """Whether a reply can be trained on.

        A reply that is not a plain sample has no importance ratio, so a loss that uses one skips the reply.
        """
        plain = not tokens.shaped and tokens.temperature > 0
        return bool(tokens.prompt and tokens.reply) and (plain or not any(t.uses_old for t in self.terms))

    def group(self, episodes: Sequence[Episode]) -> Group:
        """What `groups` leaves of one task's episodes, if they are all that an update has."""
        return next(iter(self.groups([episodes])), ())

    def groups(self, sampled: Sequence[Sequence[Episode]]) -> list[Group]:
        """The attempts that pass the filters, with their shaped rewards. Unscored episodes are left out."""
        groups = [group for group in map(self._attempts, sampled) if group]
        for reward in self.rewards:
            groups = [_shaped(reward, group) for group in groups]
        for keep in self.keep:
            groups = [group for group in keep.across(groups) if group]
        return groups

    def advantages(self, group: Group) -> list[float]:
        """The advantage of each attempt. It is capped at 0 for an episode that tried to break a rule."""
        pairs = zip(group, _checked_numbers(self.advantage, group), strict=True)
        return [min(advantage, 0.0) if a.episode.violations else advantage for a, advantage in pairs]

    def moves(self, advantage: float) -> bool:
        """Whether an episode with this advantage can have a gradient."""
        return advantage != 0 or not all(term.rests_at_zero for term in self.terms)

    def _attempts(self, episodes: Sequence[Episode]) -> Group:
        baseline = self._scored(episodes.baseline, ()) if isinstance(episodes, GroupWithBaseline) else ()
        return self._scored(episodes, baseline) if baseline or not self.flags.uses_baseline else ()

    def _scored(self, episodes: Sequence[Episode], baseline: Group) -> Group:
        attempts = []
        for episode in episodes:
            replies = (step.reply.tokens for step in episode.model_steps)
            turns = tuple(tokens for tokens in replies if tokens and self.trains_on(tokens))
            if turns and episode.value is not None:
                attempts.append(Attempt(episode, turns, episode.value, baseline))
        return attempts


def load_recipe(
    method: str, overrides: Mapping[str, JsonValue], root: Path, *, acts: bool = True
) -> TrainRecipe:
    """Build the recipe of a training method.

    Args:
        method: The method's name, such as `"grpo"`.
        overrides: Slots and settings that replace the method's own, as the keys under `[train]` do.
        root: The folder that the user's files are under.
        acts: Whether the result must be an agent. If so, a method that trains a reward model is refused.

    Raises:
        BadInput: If the method is unknown, a setting is invalid or missing, or the parts do not fit together.

    Example:
        ```python
        recipe = load_recipe("grpo", {"loss": {"high": 0.28}}, Path("."))
        ```
    """
    published = dict(find_method(method, "training", "safety").recipe)
    if "loss" not in published:
        raise BadInput(
            f"[train]: {method!r} is a part of other methods and cannot train alone. Try apa, grpo or rft."
        )
    _check_needs(method, published.pop("needs", {}), overrides)
    fields = fill(published, overrides, SLOTS, "[train]", root)
    for key in overrides.keys() - SLOTS.keys():
        if isinstance(table := published.get(key), dict) and isinstance(fields[key], Mapping):
            fields[key] = {**table, **fields[key]}
    fields.setdefault("calibrate", "learning_rate" not in overrides)
    recipe = _with_resolved_paths(validate(TrainRecipe, fields, "[train]"), root)
    if acts and recipe.loss.scores:
        raise BadInput(
            f"[train]: {method!r} makes a reward model, not an agent. Run it with `coadapt train`."
        )
    return recipe


def check_materials(recipe: TrainRecipe, method: str, materials: Materials) -> None:
    """Raise `BadInput` if the recipe needs a policy or labels that the project lacks."""
    if recipe.flags.needs_policy and materials.policy is None:
        raise BadInput(
            f'[train]: {method} needs a policy. Write policy = "policy.md" at the top of coadapt.toml.'
        )
    if recipe.flags.needs_dials and not materials.dials:
        raise BadInput(f"[train]: {method} needs dials. Give each one's range under [dials] in coadapt.toml.")
    if (recipe.flags.needs_team or recipe.roles) and not materials.roles:
        raise BadInput(f"[train]: {method} trains a team. Give it [roles.NAME] tables that run on [model].")
    for role in set(recipe.roles).difference(materials.roles):
        raise BadInput(f"[train] roles: no role {role!r} runs on [model]. {suggest(role, materials.roles)}")
    if recipe.experts and not (materials.dials or materials.roles):
        raise BadInput(f"[train]: {method} trains an expert for each dial or role. Add [dials] or [roles].")
    if (recipe.experts or materials.roles) and (recipe.merge or recipe.reference.rate):
        raise BadInput("[train]: `merge` and a moving `reference` would blend the experts. Remove them.")
    if reward := recipe.reward_model:
        ask_rule(reward, materials)
    if any(part.needs_labels and not (part is reward and reward.labeller) for part in recipe.parts):
        require_enough(materials.labels, f"[train]: {method}")


def _check_needs(method: str, needs: Any, overrides: Mapping[str, JsonValue]) -> None:
    """Refuse a method if the user has not given a setting that its file lists under `needs`.

    Replacing the part that the setting belongs to also meets the need.
    """
    for path, what in needs.items():
        found: Any = overrides
        for key in path.split("."):
            is_replaced = found is not overrides and (not isinstance(found, Mapping) or "use" in found)
            if not is_replaced and (found := found.get(key)) is None:
                raise BadInput(f"[train]: {method} needs `{path}`: {what}.")


def _with_resolved_paths(recipe: TrainRecipe, root: Path) -> TrainRecipe:
    def find(path: Path | None, inside: str = "") -> Path | None:
        if path and not (root / path.expanduser() / inside).is_file():
            raise BadInput(f"[train]: there is no file {root / path / inside}. Mend the name.")
        return path and root / path.expanduser()

    teacher, reference = recipe.teacher, recipe.reference
    if teacher.model and (folder := root / Path(teacher.model).expanduser()).is_dir():
        teacher = teacher.but(model=str(folder.resolve()))
    return recipe.but(
        teacher=teacher.but(adapter=find(teacher.adapter, PEFT_WEIGHTS)),
        reference=reference.but(adapter=find(reference.adapter, PEFT_WEIGHTS)),
        mix=find(recipe.mix),
        start={find(folder, PEFT_WEIGHTS): weight for folder, weight in recipe.start.items()},
    )


def _shaped(reward: Reward, group: Group) -> Group:
    pairs, factor = zip(group, _checked_numbers(reward, group), strict=True), reward.factor(group)
    return [replace(attempt, reward=shaped, scale=factor * attempt.scale) for attempt, shaped in pairs]


def _checked_numbers(part: Reward | Advantage, group: Group) -> list[float]:
    numbers = [float(number) for number in part(group)] if group else []
    if len(numbers) != len(group) or not all(map(math.isfinite, numbers)):
        raise BadInput(
            f"{type(part).__name__} gave {numbers} for the {len(group)} episodes of task "
            f"{group[0].episode.task!r}. It must give one finite number for each."
        )
    return numbers


def _describe(value: object) -> object:
    if isinstance(value, tuple):
        return [_describe(item) for item in value]
    if isinstance(value, Path):
        return hashlib.sha256((value / PEFT_WEIGHTS if value.is_dir() else value).read_bytes()).hexdigest()
    if isinstance(value, dict):
        return [[_describe(folder), weight] for folder, weight in value.items()]
    if isinstance(value, Teacher | Reference):
        return {key: _describe(field) for key, field in value}
    return fingerprint(value)
