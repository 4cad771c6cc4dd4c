"""A Python function as the proposer."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from coadapt.core.calling import Caller, describe_error
from coadapt.core.candidate import Harness
from coadapt.core.errors import BadInput, RunFailed
from coadapt.core.lab import Answer, Attempts, Question
from coadapt.core.overlay import EDITABLE
from coadapt.core.part import suggest
from coadapt.core.reasoning import split_reasoning
from coadapt.store.listing import matches
from coadapt.tailor.proposers import checks
from coadapt.tailor.proposers.fences import unfenced


class EditRequest(str):
    """What a proposer function is given: a whole prompt for a model, which also has its contents as data.

    The function returns `{name: new text}` for the files that it changes, or a model's reply to the prompt.
    With a program or a harness as the agent, a new name creates a file, and None for a text deletes one.

    Attributes:
        files: The present text of each file, by name.
        examples: Pairs of a training task and the agent's scored episode on it, the most telling first.
            The tasks have no `test_files`.
        seed: It differs from one request to the next, and is the same when a run is repeated.

    Example:
        ```python
        def propose(request):
            failed = [task for task, episode in request.examples if episode.value == 0]
            return {"prompt.md": request.files["prompt.md"] + f"\\nAnswers look like {failed[0].reference}."}
        ```
    """

    files: dict[str, str]
    examples: Attempts
    seed: int

    @classmethod
    def _of(cls, question: Question) -> Self:
        request = cls(f"{question.instructions}\n{question.text}")
        request.files = {path.removeprefix(EDITABLE): text for path, text in question.files.items()}
        request.examples = [(task.but(test_files={}), episode) for task, episode in question.attempts]
        request.seed = question.seed
        return request


@dataclass(frozen=True)
class FunctionProposer:
    function: Callable[..., object]
    call: Caller

    async def __call__(self, question: Question, /) -> Answer:
        if question.step == "greeting":
            return Answer()
        if question.step != "write":
            raise BadInput("This search method asks for more than edits. Give `proposer` a model's keys.")
        reply, error = await self.call(self.function, EditRequest._of(question))
        if error:
            raise RunFailed(f"`proposer` failed: {describe_error(error)}. Mend it, and run again.") from error
        if isinstance(reply, str):
            return Answer(text=split_reasoning(reply)[1])
        if not isinstance(reply, Mapping | None):
            raise BadInput(f"`proposer` returned {reprlib.repr(reply)}. Return {{name: new text}}.")
        may_delete = bool(question.patterns) or _is_ours(question)
        given = {_path(name, question): (name, text) for name, text in (reply or {}).items()}
        deleted = {path for path, (_, text) in given.items() if text is None and may_delete}
        changed = {path: _text(*its) for path, its in given.items() if path not in deleted}
        files = {path: _unwrapped(text, question.files.get(path, "")) for path, text in changed.items()}
        if any(changed[path].strip() and not text.strip() for path, text in files.items()):
            return Answer(finish="unreadable", text="a file holds only reasoning, or an empty code fence")
        return Answer(
            files={path: text for path, text in question.files.items() if path not in deleted} | files
        )


def _unwrapped(text: str, present: str) -> str:
    """A function often returns a model's whole reply as a file, with its reasoning and its code fence.

    If the `present` text of the file reads like that too, it is the file's own format.
    """
    reads_as_reasoning = split_reasoning(present)[1] != present
    return unfenced(text if reads_as_reasoning else split_reasoning(text)[1], present)


def _is_ours(question: Question) -> bool:
    return checks.is_ours(Harness(files=question.files))


def _path(name: object, question: Question) -> str:
    """A harness of ours may gain any file, and a program those that match `editable`."""
    files = question.files
    if f"{EDITABLE}{name}" in files:
        return f"{EDITABLE}{name}"
    if isinstance(name, str) and (name in files or name == checks.OVERLAY or _is_ours(question)):
        return name
    if isinstance(name, str) and matches(name, question.patterns):
        return EDITABLE + name
    known = [path.removeprefix(EDITABLE) for path in files]
    raise BadInput(f"`proposer` returned {name!r}, which is not editable. {suggest(str(name), known)}")


def _text(name: object, text: object) -> str:
    if not isinstance(text, str):
        raise BadInput(f"`proposer` returned {reprlib.repr(text)} for {name!r}. Return its new text.")
    return text.encode(errors="replace").decode()
