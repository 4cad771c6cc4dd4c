"""Banking77 and BFCL as two skills of a bare model, with no harness."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.demonstrations.bench import Json
from benchmarks.train_methods import banking
from coadapt.core.chat import Message, Request
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Task
from coadapt.decode import Decoding
from coadapt.decode.branches import together
from coadapt.runtime.bare_model import open_bare_model
from coadapt.taskset import open_scorer, read_tasks, solution

FILES = {
    "intents": "Banking77's train.csv",
    "calls": "BFCL_v4_simple_python.json, with its answers beside it",
}


@dataclass(frozen=True)
class Skill:
    training: Sequence[Task]
    held_out: Sequence[Task]
    scorer: str
    reply_tokens: int

    def chats(self) -> list[Json]:
        """The training tasks as rows of a file, each a chat that ends on the right reply."""
        rows = []
        for task, solved in ((task, solved) for task in self.training if (solved := solution(task))):
            calls = [
                {"function": {"name": c.name, "arguments": json.dumps(c.arguments)}} for c in solved.calls
            ]
            reply = {"role": "assistant", "content": solved.answer} | ({"tool_calls": calls} if calls else {})
            chat = [{"role": one.role, "content": one.content} for one in _messages(task)]
            rows.append({"messages": [*chat, reply], "tools": [tool.model_dump() for tool in task.tools]})
        return rows

    def score(self, model: str, adapter: Path | None = None, decoding: Json | None = None) -> float:
        return asyncio.run(self._score(model, adapter, Decoding.model_validate(decoding or {})))

    async def _score(self, model: str, adapter: Path | None, decoding: Decoding) -> float:
        async with (
            open_bare_model(model, decoding, adapter) as (decoders, weights),
            open_scorer(self.scorer, Path(), self.held_out) as scorer,
        ):

            async def one(task: Task) -> float:
                request = Request(messages=_messages(task), tools=task.tools, max_tokens=self.reply_tokens)
                reply = await decoders.model(weights, decoding.fixed)(request)
                step, stop = (
                    ModelStep(request=request, reply=reply),
                    "called" if reply.message.calls else "answered",
                )
                episode = Episode(id="", candidate="", task=task.id, seed=0, answer=reply.message.content)
                return (await scorer(task, episode.but(steps=(step,), stop=stop, mediation="observed"))).value

            return fmean(await together(partial(one, task) for task in self.held_out))


def read_skills(intents: Path, calls: Path, seed: int) -> dict[str, Skill]:
    """Twenty of the intents, and the simple calls. The seed draws the held-out tasks too."""
    problem, tools = banking(intents), read_tasks(calls)
    asked = (Message(role="system", content=problem.harness.files["prompt.md"]),)
    messages = [task.but(context=asked) for task in Random(seed).sample(problem.training, 600)]
    Random(seed).shuffle(tools)
    return {
        "intents": Skill(messages[:480], messages[480:], "exact", 12),
        "calls": Skill(tools[:160], tools[160:220], "tool_calls", 80),
    }


def write_rows(path: Path, rows: Sequence[Json]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def _messages(task: Task) -> tuple[Message, ...]:
    return (*task.context, Message(role="user", content=task.input))
