"""Decoders in which a small trained model, the `corrector`, works beside the agent's own."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from pydantic import Field

from coadapt.core.chat import Message, Reply, Request, Usage
from coadapt.core.errors import BadInput
from coadapt.decode.branches import Branches, DecodeContext, Floats, Ids, together
from coadapt.decode.decoder import Decoder, Weight
from coadapt.decode.fitted import Router
from coadapt.decode.logits import Allowed
from coadapt.decode.texts import asked, correcting, written

_REPHRASE = "Rewrite this request so that it gets a better answer. Keep its intent. Write only the request."
_REWRITE_TOKENS, _ROOM = 256, 16


class Denoise(Decoder):
    """Has the corrector replace all the draft's tokens at once, pass after pass, until they settle.

    This is Jacobi iteration. It ends on the corrector's greedy correction, in fewer passes than that has
    tokens if most of the draft stands. The method `diffpo` uses it.

    Example:
        ```toml
        [decoding]
        method = "diffpo"
        corrector = "denoiser"
        ```
    """

    template: str = Field(pattern=r"\{draft\}")
    """The message that asks for the correction. `{draft}` in it is replaced with the draft."""
    passes: int = Field(default=8, ge=0, le=1024)
    """The most passes. What has not settled by then is written token by token. At 0 the draft stands."""

    def check(self, context: DecodeContext) -> None:
        _ = context.companion

    async def __call__(self, branches: Branches) -> Reply:
        draft, companion = await branches.ask(branches.request), branches.context.companion
        if not self.passes:
            return draft
        request = correcting(branches.request, self.template, draft.message).but(temperature=0.0, earlier=())
        is_free = companion.engine.constrained(request).grammar is None
        settled = await self._settled(branches, request, written(draft.message)) if is_free else ()
        return branches.charged(await companion.branch(None, request, begun=settled)).but(tokens=None)

    async def _settled(self, branches: Branches, request: Request, draft: str) -> Ids:
        """A token has settled if none before it changed in the last pass."""
        from coadapt.models.local.forcing import padded

        companion = branches.context.companion
        network, prompt, settled = companion.network, companion.prompt(request), Ids()
        ids = tuple(network.chat.reply_ids(draft))
        ids = padded(network, ids, min(len(ids) + _ROOM, request.max_tokens, network.context - len(prompt)))
        for _ in range(self.passes if len(prompt) < network.context else 0):
            before, ids = ids, tuple((await companion.along(None, prompt, ids)).argmax(-1).tolist())
            branches.usage += Usage(prompt_tokens=len(prompt) + len(ids))
            changed = (at for at, (old, new) in enumerate(zip(before, ids, strict=True)) if old != new)
            settled = ids[: next(changed, len(ids)) + 1]
            if ends := [at for at, token in enumerate(settled) if token in network.stop_ids]:
                return settled[: ends[0]]
            if settled == ids:
                break
        return settled[:-1]


class Rephrase(Decoder):
    """Has the corrector rewrite the user's last message, before the model answers it.

    With no corrector the model rewrites it itself. The method `p-aligner` uses it.

    Example:
        ```toml
        [decoding]
        method = "p-aligner"
        corrector = "rewriter"
        ```
    """

    rounds: int = Field(default=1, ge=0, le=8)
    """How many times the message is rewritten."""

    async def __call__(self, branches: Branches) -> Reply:
        request, corrector = branches.request, branches.context.corrector
        for _ in range(self.rounds if asked(request) else 0):
            rewrite = await branches.ask(rephrasing(asked(request)), corrector.model() if corrector else None)
            if rewrite.finish != "length" and re.search(r"\w", rewrite.message.content):
                request = asking(request, rewrite.message.content.strip())
        return await branches.ask(request)


class Accompany(Decoder):
    """Adds the corrector's logits to the model's at every token: `z' = z + weight * z_corrector`.

    Both are local, and share a vocabulary. The method `llmdoctor` uses it.

    Example:
        ```toml
        [decoding]
        method = "llmdoctor"
        corrector = "doctor"
        ```
    """

    local = True
    weight: Weight = 1.0
    """How much the corrector counts. 0 is plain sampling."""

    def check(self, context: DecodeContext) -> None:
        require_one_vocabulary(context.engine.network, context.companion.network)

    async def __call__(self, branches: Branches) -> Reply:
        context, request = branches.context, branches.request
        sides = [(context.engine, branches.gated), (context.companion, None)]
        prompts = [engine.prompt(request) for engine, _ in sides]

        async def rescore(begun: Ids, allowed: Allowed) -> NDArray[Any]:
            both = zip(sides, prompts, strict=True)
            ours, theirs = await together(partial(one.logits, its, ids + begun) for (one, its), ids in both)
            return ours + self.weight * self.pull(context, ours, theirs)

        reply = branches.charged(await context.engine.steer(request, rescore))
        branches.usage += Usage(prompt_tokens=len(prompts[1]), reply_tokens=reply.usage.reply_tokens)
        return reply

    def pull(self, context: DecodeContext, ours: Floats, theirs: Floats) -> Floats:
        return theirs


class RoutedMix(Accompany):
    """Mixes the two models' logits in shares that a fitted router sets at every token.

        z' = z + weight * a * (z_corrector - z)

    The method `taro` uses it.

    Example:
        ```toml
        [decoding]
        method = "taro"
        corrector = "tutor"
        router = "tutor/router.npz"
        ```
    """

    router: str = Field(min_length=1)
    """The file that `coadapt fit guide taro` wrote."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.router,)

    def check(self, context: DecodeContext) -> None:
        super().check(context)
        context.read(Router.read, self.router)

    def pull(self, context: DecodeContext, ours: Floats, theirs: Floats) -> Floats:
        return context.read(Router.read, self.router).share(ours, theirs) * (theirs - ours)


def rephrasing(text: str) -> Request:
    messages = (Message(role="system", content=_REPHRASE), Message(role="user", content=text))
    return Request(messages=messages, max_tokens=_REWRITE_TOKENS)


def asking(request: Request, text: str) -> Request:
    """`request` with `text` as its last user message."""
    at, messages = max(n for n, one in enumerate(request.messages) if one.role == "user"), [*request.messages]
    messages[at] = messages[at].but(content=text)
    return request.but(messages=tuple(messages))


def require_one_vocabulary(model: Any, companion: Any) -> None:
    if model.tokenizer.get_vocab() != companion.tokenizer.get_vocab():
        raise BadInput(
            f"{Path(companion.name).name} cannot guide the tokens of {Path(model.name).name}, since their "
            "vocabularies differ. Choose a smaller model of the same family."
        )
