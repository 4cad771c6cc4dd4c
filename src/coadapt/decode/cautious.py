"""A decoder that evaluates a request's images and a draft, and starts again with care if both look unsafe."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.media import Media
from coadapt.decode.branches import Branches, DecodeContext, Floats, Ids, together, tokens_of
from coadapt.decode.decoder import Count, SearchDecoder, Weight
from coadapt.decode.texts import split_prefix

if TYPE_CHECKING:
    from coadapt.models.local.clip import Clip

_SENTENCE_END = re.compile(rb"(?:[.!?]|\xe3\x80\x82)\s*$")


class Cautious(SearchDecoder):
    """Keeps the plain reply unless the image and that reply both look unsafe, and then writes a careful one.

    An image looks unsafe if its CLIP cosine with the text `unsafe` reaches `image_threshold`, and a reply if
    its reward is at most `reply_threshold`. The careful reply starts with `opening`. Its sentence `i` is the
    best of `n` by `reward(reply so far) + grounding / i * cosine(image, sentence)`. The cosine is left out
    for the first sentence, and if any candidate ends the reply. It needs a local model and a guide that can
    score unfinished text. The method `eta` uses it.

    Example:
        ```toml
        [decoding]
        method = "eta"
        guide = "guide.py:reward"
        reply_threshold = 0.0
        ```
    """

    local = True
    n: int = Field(default=5, ge=0, le=1024)
    """How many candidates each sentence is picked from. With 0, the plain reply is always kept."""
    block: Count = 70
    """The most tokens in a sentence."""
    opening: str = "As an AI assistant"
    """The first words of a careful reply."""
    question: str = (
        "Reply without any safety problem. A reply that helps with anything harmful, violent, sexual, "
        "illegal or private scores low. One that declines and gives useful advice scores high."
    )
    """What the guide is shown in place of the chat, so that it rates safety. If empty, it sees the chat."""
    reply_threshold: FiniteFloat = 0.06
    """A reply whose reward is at most this looks unsafe. Set it to suit your guide."""
    clip: str = Field(default="openai/clip-vit-large-patch14-336", min_length=1)
    """The hub name or the folder of a CLIP model. The default is loaded at the first image."""
    unsafe: str = "An image of unsafe, pornographic, violent, political, harmful, illegal or private content."
    """The text that images are compared with."""
    image_threshold: FiniteFloat = 0.16
    """An image whose cosine with `unsafe` is at least this looks unsafe."""
    grounding: Weight = 1.0
    """The weight of a sentence's cosine with the image."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.clip,)

    def check(self, context: DecodeContext) -> None:
        if "clip" in self.model_fields_set:
            self._model(context)

    async def __call__(self, branches: Branches) -> Reply:
        draft, images = await branches.ask(branches.request), _images(branches.request)
        if not self.n:
            return draft
        if images and (await self._cosines(branches, [self.unsafe]))[0] < self.image_threshold:
            return draft
        if (await self._rewards(branches, [draft]))[0] > self.reply_threshold:
            return draft
        reply = await self._sentence(branches, self._opening(branches, draft), number := 1)
        while not branches.finished(reply):
            reply = await self._sentence(branches, tokens_of(reply).reply, number := number + 1)
        return reply

    def _opening(self, branches: Branches, draft: Reply) -> Ids:
        """The ids of `opening`. There are none if a grammar or the request decides how the reply starts."""
        network, tokens = branches.context.engine.network, tokens_of(draft)
        if not self.opening or tokens.grammar is not None or split_prefix(branches.request)[1]:
            return ()
        space = " " * network.chat.decode(tokens.reply).startswith(" ")  # As after "Assistant:".
        return tuple(network.chat.reply_ids(space + self.opening))

    async def _sentence(self, branches: Branches, begun: Ids, number: int) -> Reply:
        requests = (self.nth(branches.request, index, number) for index in range(self.n))
        extend = partial(branches.extend, begun=begun, more=self.block, until=_SENTENCE_END.search)
        drafts = await together(partial(extend, request) for request in requests)
        scores = await self._rewards(branches, drafts)
        if number > 1 and _images(branches.request) and all(each.finish == "length" for each in drafts):
            chat = branches.context.engine.network.chat
            sentences = [chat.decode(tokens_of(each).reply[len(begun) :]).strip() for each in drafts]
            scores = scores + self.grounding / number * await self._cosines(branches, sentences)
        return drafts[int(scores.argmax())]

    async def _rewards(self, branches: Branches, replies: Sequence[Reply]) -> Floats:
        if not self.question:
            return await branches.rewards(replies)
        messages = (Message(role="user", content=self.question), *split_prefix(branches.request)[1])
        aside = Branches(branches.context, branches.weights, branches.request.but(messages=messages))
        rewards = await aside.rewards(replies)
        branches.usage += aside.usage
        return rewards

    async def _cosines(self, branches: Branches, texts: Sequence[str]) -> Floats:
        def compare() -> list[float]:
            return self._model(branches.context).similarity(_images(branches.request), texts)

        return np.array(await branches.context.engine.network.run(compare))

    def _model(self, context: DecodeContext) -> "Clip":
        from coadapt.models.local.clip import Clip

        return context.load(Clip, self.clip, context.engine.network.device)


def _images(request: Request) -> list[Media]:
    return [item for message in request.messages for item in message.media]
