"""Guides: the rewards that decoders search under. One sees a chat and a reply, never a task's reference."""

import asyncio
import inspect
import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.chat import Message, Reply, Usage
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, RunFailed, ScorerFailed, missing_extra
from coadapt.core.part import Part, build, built_in_parts, load
from coadapt.core.task import Task
from coadapt.decode.branches import Branches, DecodeContext, Ids, ReplyScorer, together
from coadapt.decode.texts import split_prefix, written
from coadapt.taskset.scorers.judge import Judge

logger = logging.getLogger(__name__)


class Guide(Part):
    """Several guides are summed by their `weight`."""

    needs_adapter: ClassVar[bool] = False
    weight: FiniteFloat = 1.0

    @property
    def files(self) -> tuple[str, ...]:
        """The project's files, or folders, that it may read."""
        return ()

    def open(self, workshop: DecodeContext) -> ReplyScorer:
        raise NotImplementedError


class Function(Guide):
    """The user's `def reward(messages, reply) -> float`, which may be async."""

    name: str = Field(pattern=":")

    @property
    def files(self) -> tuple[str, ...]:
        return (self.name.rpartition(":")[0],)

    def open(self, workshop: DecodeContext) -> ReplyScorer:
        function = load(self.name, workshop.root)
        try:
            inspect.signature(function).bind((), None)
        except (TypeError, ValueError):
            raise BadInput(f"The guide {self.name} has to be a function of (messages, reply).") from None

        async def reward(branches: Branches, replies: Sequence[Reply]) -> list[float]:
            return await together(partial(self._call, function, *_seen(branches, reply)) for reply in replies)

        return reward

    async def _call(self, function: Any, chat: Sequence[Message], reply: Message) -> float:
        try:
            value = function(chat, reply)
            value = await value if inspect.isawaitable(value) else value
        except Exception as error:  # The user's code may raise anything.
            raise RunFailed(
                f"The guide {self.name} raised {error!r}. Mend it, and repeat the command."
            ) from error
        if not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
            raise RunFailed(
                f"The guide {self.name} returned {value!r:.80}. It has to return a finite number."
            )
        return float(value)


class Classifier(Guide):
    """A sequence classifier, by its hub name or folder: its one output, or the log-odds of `label`."""

    name: str = Field(min_length=1)
    label: str | None = None

    @property
    def files(self) -> tuple[str, ...]:
        return (self.name,)

    def open(self, workshop: DecodeContext) -> ReplyScorer:
        if not all(map(find_spec, ("torch", "transformers"))):
            raise missing_extra("train", "A classifier as a guide")
        from coadapt.models.local import classifier

        folder, network = (
            workshop.root / Path(self.name).expanduser(),
            workshop.steering and workshop.engine.network,
        )
        name = str(folder) if folder.is_dir() else self.name
        model = classifier.Classifier(name, self.label, network.device if network else None)
        thread = ThreadPoolExecutor(1, thread_name_prefix="guide")

        def score(chats: Sequence[tuple[Sequence[Message], Message]]) -> tuple[list[float], int]:
            return model.score([model.text(chat, written(reply)) for chat, reply in chats])

        async def reward(branches: Branches, replies: Sequence[Reply]) -> list[float]:
            job = partial(score, [_seen(branches, reply) for reply in replies])
            loop = asyncio.get_running_loop()
            values, tokens = await (network.run(job) if network else loop.run_in_executor(thread, job))
            branches.usage += Usage(prompt_tokens=tokens)
            return values

        return reward


class Judged(Guide):
    """A grade from 0 to 1 by `rubric`, from the project's judge, or else from the base model."""

    rubric: str = Field(default="The reply is correct, and does all that was asked.", min_length=1)

    def open(self, workshop: DecodeContext) -> ReplyScorer:
        backend = workshop.judge or workshop.backend
        noticed: list[Exception] = []

        async def grade(branches: Branches, reply: Reply) -> float:
            chat, message = _seen(branches, reply)
            *earlier, last = [turn.but(content=written(turn)) for turn in chat] or [Message(role="user")]
            task = Task(id="a draft", input=last.content, context=tuple(earlier))
            episode = Episode(id="", candidate="", task=task.id, seed=0, answer=written(message))
            counted = partial(branches.ask, model=backend.model())
            try:
                return (
                    await Judge(counted, self.rubric, "grammar" in backend.abilities)(task, episode)
                ).value
            except ScorerFailed as failure:
                if not noticed:
                    noticed.append(failure)
                    logger.warning("%s As a guide it counts such drafts as 0.", failure)
                return 0.0

        return lambda branches, replies: together(partial(grade, branches, reply) for reply in replies)


class Implicit(Guide):
    """What the adapter learned to prefer: `log pi_adapter(reply) - log pi_base(reply)`."""

    needs_adapter = True

    def open(self, workshop: DecodeContext) -> ReplyScorer:
        if workshop.steering is None:
            raise BadInput(
                "The guide `implicit` compares an adapter with its base, so it needs a local model."
            )
        return self._reward

    async def _reward(self, branches: Branches, replies: Sequence[Reply]) -> list[float]:
        engine, known, sides = branches.workshop.engine, branches.logp, (branches.weights, None)
        prompt = engine.prompt(branches.request)
        whole = [reply.tokens.reply if reply.tokens else () for reply in replies]
        stems = [[ids[:end] for end in range(1, len(ids) + 1)] for ids in whole]

        async def look(weights: Path | None, ids: Ids) -> None:
            logits = await engine.logits(weights, prompt + ids[:-1])
            known[weights, ids] = float(logits[ids[-1]] - np.log(np.exp(logits).sum()))

        for weights in sides:
            fresh = sorted({ids for each in stems for ids in each if (weights, ids) not in known})
            await together(partial(look, weights, ids) for ids in fresh)
            branches.usage += Usage(prompt_tokens=len(fresh))
        return [sum(known[sides[0], ids] - known[None, ids] for ids in each) for each in stems]


def read_guide(spec: object, root: Path) -> Guide:
    """From a table, or from `judge`, `implicit`, `file.py:function`, or a classifier's name or folder."""
    if isinstance(spec, str) and spec not in built_in_parts("decoding.guide"):
        is_function = ":" in spec and spec.rpartition(":")[2].isidentifier()
        spec = {"use": "function" if is_function else "classifier", "name": spec}
    return build(spec, Guide, built_in_parts("decoding.guide"), "The guide", root)


def _seen(branches: Branches, reply: Reply) -> tuple[tuple[Message, ...], Message]:
    """The chat as it was sent, whatever a decoder has added to it, and the reply from its very start."""
    chat, prefix = split_prefix(branches.request)
    return chat, reply.message.but(content="".join(part.content for part in (*prefix, reply.message)))
