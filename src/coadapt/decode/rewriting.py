"""Decoders that need only text, and so work with any model: they revise a draft, or add to the request."""

from functools import partial
from pathlib import Path

from pydantic import Field

from coadapt.core.chat import Message, Reply
from coadapt.core.errors import BadInput
from coadapt.decode.branches import Branches, DecodeContext, together
from coadapt.decode.decoder import Count, Decoder, SearchDecoder
from coadapt.decode.picks import Best
from coadapt.decode.texts import aside, asked, correcting, followed_by, overlap, words, written
from coadapt.taskset import read_tasks, solution, text_only

_NOTE_TOKENS = 192
_COMPARE = """Two drafts of your next reply follow. The first was judged better. Say briefly why.

<better>{best}</better>
<worse>{worst}</worse>"""
_ADVISE = """A draft of your next reply, and a comparison with a worse one, follow.
List briefly how to improve it.

<draft>{draft}</draft>
<comparison>{comparison}</comparison>"""
_REVIEW = """As {role}, review this draft of the next reply.
If it may go out as it is, say only ACCEPT. If not, say briefly what must change.

<draft>{draft}</draft>"""
_REVISE = """A draft of your reply, and advice on it, follow. Write the improved reply, and nothing else.

<draft>{draft}</draft>
<advice>{advice}</advice>"""


class Feedback(SearchDecoder):
    """Improves replies with the model's own written feedback on its best and worst samples.

    In each round, the model says why the best reply so far beats the worst, turns that into advice, and
    writes more replies from the advice. The reply with the highest reward of all is returned. The method
    `tpo` uses it.

    Example:
        ```toml
        [decoding]
        method = "tpo"
        guide = "guide.py:reward"
        rounds = 1
        ```
    """

    n: Count = 5
    """How many replies are sampled at the start, and in each round."""
    rounds: int = Field(default=2, ge=0, le=64)
    """How many rounds of feedback follow the first samples."""

    async def __call__(self, branches: Branches) -> Reply:
        request = branches.request
        pool = await together(partial(branches.ask, self.nth(request, index)) for index in range(self.n))
        for number in range(self.rounds):
            rewards = await branches.rewards(pool)
            best, worst = (
                written(pool[int(index)].message) for index in (rewards.argmax(), rewards.argmin())
            )
            comparison = await _ask_aside(branches, _COMPARE.format(best=best, worst=worst))
            advice = await _ask_aside(branches, _ADVISE.format(draft=best, comparison=comparison))
            again = followed_by(request, _REVISE.format(draft=best, advice=advice))
            pool += await together(partial(branches.ask, self.nth(again, i, number)) for i in range(self.n))
        return await Best()(branches, pool)


class Critics(Decoder):
    """Has the model review its draft in several roles, and revise it until every role accepts it.

    It needs no guide. The method `role-critics` uses it.

    Example:
        ```toml
        [decoding]
        method = "role-critics"
        roles = ["a support agent", "a lawyer"]
        ```
    """

    roles: tuple[str, ...] = Field(min_length=1, max_length=16)
    """The roles in which the draft is reviewed. The model also writes the reply in the first of them."""
    rounds: int = Field(default=2, ge=0, le=64)
    """The most rounds of review and revision."""

    async def __call__(self, branches: Branches) -> Reply:
        request = branches.request
        if self.rounds:
            request = request.instructed(f"Reply as {self.roles[0]} would.")
        draft = await branches.ask(request)
        for _ in range(self.rounds):
            text = written(draft.message)
            questions = (_REVIEW.format(role=role, draft=text) for role in self.roles)
            reviews = await together(partial(_ask_aside, branches, question) for question in questions)
            if not (objections := [review for review in reviews if words(review)[:1] != ["accept"]]):
                break
            advice = "\n".join(objections)
            draft = await branches.ask(followed_by(request, _REVISE.format(draft=text, advice=advice)))
        return draft


class Correct(Decoder):
    """Has a second model correct the draft: the `corrector` in `[decoding]`, or else the model itself.

    If the request has a grammar that the corrector cannot follow, the draft is returned as it is. It needs no
    guide. The method `aligner` uses it.

    Example:
        ```toml
        [decoding]
        method = "aligner"
        corrector = { name = "a-corrector", url = "http://127.0.0.1:8001/v1" }
        ```
    """

    template: str = Field(pattern=r"\{draft\}")
    """The message that asks for the correction. `{draft}` in it is replaced with the draft."""
    rounds: int = Field(default=1, ge=0, le=64)
    """How many times the draft is corrected."""

    async def __call__(self, branches: Branches) -> Reply:
        request, corrector = branches.request, branches.context.corrector
        draft = await branches.ask(request)
        if corrector and request.grammar is not None and "grammar" not in corrector.abilities:
            return draft
        for _ in range(self.rounds):
            again = correcting(request, self.template, draft.message)
            # The corrector may have another vocabulary, so token ids are passed in neither direction.
            again = again.but(earlier=()) if corrector else again
            draft = await branches.ask(again, corrector.model() if corrector else None)
            draft = draft.but(tokens=None) if corrector else draft
        return draft


class Demonstrate(Decoder):
    """Puts the examples that are most like the request before it, with the closest one last.

    They are compared by the project's `embedding`, or else by their words. It needs no guide. The method
    `in-context-alignment` uses it.

    Example:
        ```toml
        [decoding]
        method = "in-context-alignment"
        examples = "examples.jsonl"
        k = 3
        ```
    """

    examples: str = Field(min_length=1)
    """A task file whose rows have an input, and a reference that is an answer in words."""
    k: int = Field(default=9, ge=0, le=1024)
    """How many examples are shown."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.examples,)

    def check(self, context: DecodeContext) -> None:
        context.read(_read_examples, self.examples)

    async def __call__(self, branches: Branches) -> Reply:
        request, wanted = branches.request, words(asked(branches.request))
        examples = branches.context.read(_read_examples, self.examples)
        if encoder := branches.context.encoder:
            scores = await encoder.similar(asked(request), [turns[0].content for _, turns in examples])
        else:
            scores = [overlap(its, wanted) for its, _ in examples]
        closest = sorted(range(len(examples)), key=lambda index: -scores[index])[: self.k]
        shown = [message for index in reversed(closest) for message in examples[index][1]]
        opening = next((i for i, message in enumerate(request.messages) if message.role != "system"), 0)
        messages = (*request.messages[:opening], *shown, *request.messages[opening:])
        return await branches.ask(request.but(messages=messages))


async def _ask_aside(branches: Branches, question: str) -> str:
    return (await branches.ask(aside(branches.request, question, _NOTE_TOKENS))).message.content.strip()


def _read_examples(path: Path) -> list[tuple[list[str], tuple[Message, Message]]]:
    """The words of each example's request, and its two turns."""
    examples = [
        (
            words(task.input),
            (Message(role="user", content=task.input), Message(role="assistant", content=text)),
        )
        for task in text_only(read_tasks(path), path, "a decoder's example")
        if (solved := solution(task)) and (text := solved.answer)
    ]
    if not examples:
        raise BadInput(
            f"{path} has no example with an answer in words. Give each row an input and a reference."
        )
    return examples
