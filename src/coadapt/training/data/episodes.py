"""Turns examples from a file into episodes, so that the learner treats them like sampled ones."""

import itertools
from collections.abc import Iterator, Sequence
from random import Random

from coadapt.core.chat import Reply, Request, Tokens
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput, BadRequest
from coadapt.core.record import digest
from coadapt.core.task import Score
from coadapt.models.local.network import Network
from coadapt.training.data.demonstrations import written
from coadapt.training.data.examples import Example, ScoredChat


class ExampleEpisodes:
    """Gives each example as a group of episodes. With `scored`, each is a whole chat for a reward model.

    Nothing is truncated. An example that does not fit the model is left out, and its index is added to
    `unfit`.
    """

    def __init__(self, network: Network, examples: Sequence[Example], scored: bool = False) -> None:
        self._network, self._examples, self._scored = network, examples, scored
        self.unfit: set[int] = set()

    def __len__(self) -> int:
        return len(self._examples)

    def groups(self, indices: Sequence[int]) -> Iterator[list[Episode]]:
        for index in indices:
            try:
                group = [self._episode(index, side) for side in self._examples[index].sides]
            except BadRequest:
                self.unfit.add(index)
            else:
                yield group

    def endless(self, seed: int) -> Iterator[list[Episode]]:
        """Yield the examples' groups without end, in a new random order for each pass."""
        generator, count = Random(seed), len(self._examples)
        while len(self.unfit) < count:
            yield from self.groups(generator.sample(range(count), count))
        raise BadInput(
            f"No example fits the chat template of {self._network.name!r} and its context of "
            f"{self._network.context} tokens. Use shorter ones, or another model."
        )

    def _episode(self, index: int, side: ScoredChat) -> Episode:
        steps, last = [], len(side.chat) - 1
        for position, message in itertools.islice(
            enumerate(side.chat), last if self._scored else max(side.start, 1), None
        ):
            if message.role == "assistant":
                request = Request(messages=side.chat[:position], tools=self._examples[index].tools)
                tokens = written(self._network, request, message)
                if tokens is None:
                    raise BadRequest("The chat is too long, or its template rewrites it.")
                tokens = self._as_one_prompt(side, tokens) if self._scored else tokens
                steps.append(ModelStep(request=request, reply=Reply(message=message, tokens=tokens)))
        name = digest([index, side.chat, side.value])
        return Episode(
            id=name, candidate="", task=str(index), seed=0, steps=tuple(steps), score=Score(value=side.value)
        )

    def _as_one_prompt(self, side: ScoredChat, tokens: Tokens) -> Tokens:
        """The whole chat as one prompt to score. A classifier reads its last token that is not padding."""
        tokenizer, ids = self._network.tokenizer, [*tokens.prompt, *tokens.reply]
        if tokenizer.chat_template and not any(message.calls for message in side.chat):
            chat = [{"role": message.role, "content": message.content} for message in side.chat]
            ids = tokenizer.apply_chat_template(chat, tokenize=True, return_dict=False)
        while ids[-1] == tokenizer.pad_token_id:
            ids.pop()
        return tokens.but(prompt=tuple(ids), reply=(0,), logp_sampled=(0.0,))
