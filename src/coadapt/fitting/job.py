"""The slot `fit` of a decoding method, and what its parts work with."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.errors import BadInput
from coadapt.core.part import Part
from coadapt.core.record import JsonObject, derive_seed
from coadapt.core.task import Task
from coadapt.decode.branches import Branches, DecodeContext, together
from coadapt.taskset import read_tasks, solution, text_only
from coadapt.taskset.text import read_text
from coadapt.training.data.examples import read_examples

if TYPE_CHECKING:
    from coadapt.models.local.network import Network

MAX_PROMPTS = 4096


@dataclass(frozen=True)
class FitJob:
    """The model that is to be guided, the user's data, and the folder to write in."""

    context: DecodeContext
    weights: Path | None
    data: Path
    folder: Path
    decoder: JsonObject
    """The method's decoder, with its default settings."""
    companion_name: str | None
    reply_tokens: int
    seed: int

    @cached_property
    def companion(self) -> "Network":
        from coadapt.models.local.network import Network

        if not self.companion_name:
            raise BadInput("This method trains a small local model. Name it with --companion.")
        return Network.load(self.companion_name)

    def branches(self, request: Request) -> Branches:
        return Branches(self.context, self.weights, request.but(max_tokens=self.reply_tokens))

    def sampling(self, requests: Sequence[Request], samples: int) -> list[Request]:
        """Each request `samples` times in a row, at temperature 1."""
        return [
            request.but(temperature=1.0, max_tokens=self.reply_tokens, seed=derive_seed(self.seed, at, n))
            for at, request in enumerate(requests)
            for n in range(samples)
        ]

    async def replies(self, requests: Sequence[Request]) -> list[Reply]:
        runs = [self.branches(request) for request in requests]
        return await together(partial(run.ask, run.request) for run in runs)

    def require_guide(self) -> None:
        if not self.context.rewards:
            raise BadInput("This method is fitted to the rewards of a guide. Give one with --guide.")

    def solved(self) -> list[tuple[Request, Message]]:
        """The tasks that have a reference, each with the reply that this gives."""
        solved = [
            (
                _request(task),
                Message(role="assistant", content="" if found.calls else found.answer, calls=found.calls),
            )
            for task in _tasks(self.data)
            if (found := solution(task))
        ]
        if not solved:
            raise BadInput(f"{self.data} has no task with a reference. Give each row its right answer.")
        return solved

    def pairs(self) -> list[tuple[Request, Message, Message]]:
        """Each request, with its chosen and its rejected reply."""
        if not ((examples := read_examples(self.data)) and examples.kind == "pairs"):
            raise BadInput(f"{self.data}: this method needs pairs. Give it `chosen` and `rejected` columns.")
        _require_few(len(examples.rows), self.data)
        return [
            (
                Request(messages=good.chat[: good.start], tools=tools),
                good.chat[good.start],
                bad.chat[bad.start],
            )
            for (good, bad), tools in examples.rows
        ]


class Fit(Part):
    """Base class for the parts with which `coadapt fit guide` trains what a decoder needs."""

    @abstractmethod
    async def __call__(self, job: FitJob) -> dict[str, str]:
        """Write into `job.folder`, and return the `[decoding]` keys that name its files, relative to it."""


def read_prompts(path: Path) -> list[Request]:
    """Read one prompt from each line of a `.txt` file, or from each task of any other file."""
    if path.suffix.lower() != ".txt":
        return [_request(task) for task in _tasks(path)]
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    _require_few(len(lines), path)
    return [Request(messages=(Message(role="user", content=line),)) for line in lines]


def _tasks(path: Path) -> list[Task]:
    tasks = text_only(read_tasks(path, own_scorer=True), path, "`fit`")  # A prompt needs no reference.
    _require_few(len(tasks), path)
    return tasks


def _request(task: Task) -> Request:
    return Request(messages=(*task.context, Message(role="user", content=task.input)), tools=task.tools)


def _require_few(count: int, path: Path) -> None:
    if not 0 < count <= MAX_PROMPTS:
        raise BadInput(f"{path} has {count} prompts. Give from 1 to {MAX_PROMPTS}.")
