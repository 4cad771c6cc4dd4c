"""Guides: the rewards that decoders maximise. A guide sees a chat and a reply, never a task's reference."""

import asyncio
import inspect
import logging
import math
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.chat import Message, Reply, Usage
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, RunFailed, ScorerFailed, missing_extra
from coadapt.core.part import Part, build, built_in_parts, load
from coadapt.core.task import Task
from coadapt.decode.branches import Branches, DecodeContext, Ids, ReplyScorer, folder_or_name, together
from coadapt.decode.texts import split_prefix, written
from coadapt.taskset.scorers.judge import Judge

if TYPE_CHECKING:
    from coadapt.models.local.branch import Weights

logger = logging.getLogger(__name__)


class Guide(Part):
    """Base class for `[decoding] guide`, which scores the candidate replies of a decoder.

    To use one of your own, name it as `guide = { use = "file.py:Class" }`.

    Example:
        ```python
        class Brief(Guide):
            def open(self, context):
                async def reward(branches, replies):
                    return [-len(reply.message.content) for reply in replies]

                return reward
        ```
    """

    needs_adapter: ClassVar[bool] = False
    """Whether it compares an adapter with the base model."""
    weight: FiniteFloat = 1.0
    """What this guide's reward is multiplied by, before the rewards of all the guides are summed."""

    @property
    def files(self) -> tuple[str, ...]:
        """The project's files or folders that it may read."""
        return ()

    @abstractmethod
    def open(self, context: DecodeContext) -> ReplyScorer:
        """Load what the guide needs. It is called once, before the first request.

        Args:
            context: The models, and the project's folder.

        Returns:
            An async function of `(branches, replies)` that gives a reward for each reply, finished or not.
        """
        ...


class Function(Guide):
    """Scores a reply with your own `def reward(messages, reply) -> float`, which may be async.

    `reply` has `content` and `calls`, and may be unfinished or empty. `guide = "guide.py:reward"` is short
    for this part.

    Example:
        ```toml
        [decoding]
        method = "best-of-n"
        guide = { use = "function", name = "guide.py:reward", weight = 0.5 }
        ```
    """

    name: str = Field(pattern=":")
    """The function, as `"file.py:function"` or `"module:function"`."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.name.rpartition(":")[0],)

    def open(self, context: DecodeContext) -> ReplyScorer:
        function = load(self.name, context.root)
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
    """Scores a reply with a transformers sequence classifier, such as a reward model.

    It needs the `train` extra. Giving the model's name or folder as `guide` is short for this part.

    Example:
        ```toml
        [decoding]
        method = "best-of-n"
        guide = { use = "classifier", name = "models/sentiment", label = "positive" }
        ```
    """

    name: str = Field(min_length=1)
    """The model's name on the Hugging Face Hub, or its folder."""
    label: str | None = None
    """The label whose log-odds is the reward. Leave it out for a model with one output."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.name,)

    def open(self, context: DecodeContext) -> ReplyScorer:
        if not all(map(find_spec, ("torch", "transformers"))):
            raise missing_extra("train", "A classifier as a guide")
        from coadapt.models.local import classifier

        name, network = folder_or_name(context.root, self.name), context.steering and context.engine.network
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
    """Has a model grade each reply from 0 to 1: the project's `[judge]`, or else the base model.

    A reply that gets no readable grade counts as 0.

    Example:
        ```toml
        [decoding]
        method = "best-of-n"
        guide = { use = "judge", rubric = "The reply is polite and answers the question." }
        ```
    """

    rubric: str = Field(default="The reply is correct, and does all that was asked.", min_length=1)
    """What a good reply is, in words for the judge."""

    def open(self, context: DecodeContext) -> ReplyScorer:
        backend = context.judge or context.backend
        warned: list[Exception] = []

        async def grade(branches: Branches, reply: Reply) -> float:
            chat, message = _seen(branches, reply)
            *earlier, last = [turn.but(content=written(turn)) for turn in chat] or [Message(role="user")]
            task = Task(id="a draft", input=last.content, media=last.media, context=tuple(earlier))
            episode = Episode(id="", candidate="", task=task.id, seed=0, answer=written(message))
            counted = partial(branches.ask, model=backend.model())
            try:
                return (
                    await Judge(counted, self.rubric, "grammar" in backend.abilities)(task, episode)
                ).value
            except ScorerFailed as failure:
                if not warned:
                    warned.append(failure)
                    logger.warning("%s As a guide it counts such drafts as 0.", failure)
                return 0.0

        return lambda branches, replies: together(partial(grade, branches, reply) for reply in replies)


class Implicit(Guide):
    """Scores a reply by how much the adapter prefers it: `log pi_adapter(reply) - log pi_base(reply)`.

    It needs a local model with a trained adapter.

    Example:
        ```toml
        [decoding]
        method = "best-of-n"
        guide = "implicit"
        ```
    """

    needs_adapter = True

    def open(self, context: DecodeContext) -> ReplyScorer:
        if context.steering is None:
            raise BadInput(
                "The guide `implicit` compares an adapter with its base, so it needs a local model."
            )
        return self._reward

    async def _reward(self, branches: Branches, replies: Sequence[Reply]) -> list[float]:
        engine, known, sides = branches.context.engine, branches.logp, (branches.gated, None)
        prompt = engine.prompt(branches.request)
        whole = [reply.tokens.reply if reply.tokens else () for reply in replies]
        prefixes = [[ids[:end] for end in range(1, len(ids) + 1)] for ids in whole]

        async def compute_logp(weights: "Weights", ids: Ids) -> None:
            logits = await engine.logits(weights, prompt + ids[:-1])
            known[weights, ids] = float(logits[ids[-1]] - np.log(np.exp(logits).sum()))

        for weights in sides:
            fresh = sorted({ids for each in prefixes for ids in each if (weights, ids) not in known})
            await together(partial(compute_logp, weights, ids) for ids in fresh)
            branches.usage += Usage(prompt_tokens=len(fresh))
        return [sum(known[sides[0], ids] - known[None, ids] for ids in each) for each in prefixes]


def read_guide(spec: object, root: Path) -> Guide:
    """Build a guide from a table, or from `judge`, `implicit`, `file.py:function` or a classifier's name."""
    if isinstance(spec, str) and spec not in built_in_parts("decoding.guide"):
        is_function = ":" in spec and spec.rpartition(":")[2].isidentifier()
        spec = {"use": "function" if is_function else "classifier", "name": spec}
    return build(spec, Guide, built_in_parts("decoding.guide"), "The guide", root)  # type: ignore[type-abstract]


def _seen(branches: Branches, reply: Reply) -> tuple[tuple[Message, ...], Message]:
    """What a guide sees: the original chat, without a decoder's additions, and the reply with any prefix."""
    chat, prefix = split_prefix(branches.request)
    return chat, reply.message.but(content="".join(part.content for part in (*prefix, reply.message)))
