"""Trains a local proposer. Each of its replies is treated as an episode of one step."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coadapt.core.chat import Backend, Message, Reply, Request
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput, ContextOverflow, RunFailed
from coadapt.core.lab import Answer, Lab, Question
from coadapt.core.part import validate
from coadapt.core.record import JsonObject, digest
from coadapt.core.task import Score
from coadapt.models.local.network import Network
from coadapt.project.settings import Train
from coadapt.tailor.proposers.model import ModelProposer, answer_of, request_of
from coadapt.training.compute.trainable import check_trainable
from coadapt.training.data.demonstrations import written
from coadapt.training.learner import Groups, Learner
from coadapt.training.recipe import TrainRecipe, load_recipe

_WHERE = "[search] proposers, `train`"


@dataclass(frozen=True)
class LocalTrainableProposer:
    """A `TrainableProposer` on a local model.

    It answers with the base weights; its trainer uses an adapter.
    """

    backend: Backend
    network: Network
    max_tokens: int
    root: Path

    async def __call__(self, question: Question, /) -> Answer:
        return await ModelProposer(self.backend.model(), self.backend.model(), self.max_tokens)(question)

    def enrol(self, train: JsonObject) -> "ProposerTrainer":
        table = validate(Train, {"method": "grpo"} | train, _WHERE)
        try:
            recipe = load_recipe(table.method, table.model_extra or {}, self.root)
        except BadInput as error:
            raise BadInput(str(error).replace("[train]", _WHERE, 1)) from None
        if recipe.mix or recipe.staleness or recipe.flags.uses_baseline or recipe.flags.needs_demonstrations:
            raise BadInput(
                f"{_WHERE}: a proposer learns from fresh samples and their rewards alone. Try grpo."
            )
        try:
            check_trainable(self.network)
        except BadInput as error:
            raise BadInput(f"{_WHERE}: {error}") from None
        shape: JsonObject = {"rank": recipe.rank, "alpha": recipe.alpha, "memory_gb": recipe.memory_gb}
        return ProposerTrainer(self, recipe, load_recipe("rft", shape, self.root))


@dataclass
class ProposerTrainer:
    """Trains a proposer's adapter, and asks the proposer with it.

    Updates are stored. A learner is created only for one that is not stored yet, from the last one that is.
    """

    trainable: LocalTrainableProposer
    recipe: TrainRecipe
    imitation: TrainRecipe
    weights: str | None = None
    _state: str | None = None
    _state_of: TrainRecipe | None = None

    @property
    def samples(self) -> int:
        return self.recipe.samples

    @property
    def groups(self) -> int:
        return self.recipe.tasks_per_update

    async def ask(self, question: Question, lab: Lab) -> Answer:
        stored = await self._stored_reply(question, lab)
        if "overflow" in stored:
            return Answer(finish="overflow", text=str(stored["overflow"]))
        return answer_of(Reply.model_validate(stored))

    async def imitate(self, examples: Sequence[tuple[Question, str]], lab: Lab) -> None:
        groups = []
        for question, text in examples:
            message = Message(role="assistant", content=text)
            tokens = written(self.trainable.network, self._request(question), message)
            if tokens and len(tokens.reply) <= self.trainable.max_tokens:
                groups.append([self._episode(question, Reply(message=message, tokens=tokens), 1.0)])
        await self._update(self.imitation, groups, lab)

    async def reinforce(self, groups: Sequence[Sequence[tuple[Question, float]]], lab: Lab) -> None:
        async def episode(question: Question, reward: float) -> Episode:
            return self._episode(
                question, Reply.model_validate(await self._stored_reply(question, lab)), reward
            )

        await self._update(
            self.recipe, [[await episode(*marked) for marked in group] for group in groups], lab
        )

    def _request(self, question: Question) -> Request:
        return request_of(question, self.trainable.max_tokens).but(temperature=self.recipe.temperature)

    def _episode(self, question: Question, reply: Reply, reward: float) -> Episode:
        return Episode(
            id=digest([question.seed, reply, reward]),
            candidate=self.weights or "",
            task=digest(question.text),
            seed=question.seed,
            steps=(ModelStep(request=self._request(question), reply=reply),),
            score=Score(value=reward),
        )

    async def _stored_reply(self, question: Question, lab: Lab) -> JsonObject:
        request = self._request(question)

        async def work() -> JsonObject:
            model = self.trainable.backend.model(lab.path(self.weights) if self.weights else None)
            try:
                reply = await model(request)
            except ContextOverflow as overflow:
                return {"overflow": str(overflow)}
            lab.charge("proposer", reply.usage)
            return reply.model_dump(mode="json")

        return await lab.once(("pupil", self.weights, request), work)

    async def _update(self, recipe: TrainRecipe, groups: Groups, lab: Lab) -> None:
        async def work() -> JsonObject:
            names = (self.weights, self._state if self._state_of is recipe else None)
            weights, state = (lab.path(name) if name else None for name in names)
            learner = Learner(self.trainable.network, recipe, seed=lab.seed(), weights=weights, state=state)
            try:
                if not (await learner.update(groups)).trained_episodes:
                    return {}
            except RunFailed as error:
                return {"error": str(error)}
            return {"weights": lab.save(learner.weights()), "state": lab.save(learner.state())}

        if not groups:
            return
        done = await lab.once(
            ("pupil update", self.weights, [[e.id for e in group] for group in groups]), work
        )
        if "error" in done:
            lab.note(f"An update of the proposer was undone. {done['error']}")
        elif done:
            # An optimiser's state is twice the size of its adapter, and only the latest is needed.
            if self._state:
                lab.path(self._state).unlink(missing_ok=True)
            self.weights, self._state, self._state_of = str(done["weights"]), str(done["state"]), recipe
