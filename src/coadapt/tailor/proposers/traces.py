"""Training episodes, written out for a proposer. A task's `test_files` are never among what is shown."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from coadapt.core.chat import Message, Request, Tool
from coadapt.core.episode import Episode, ModelStep, ToolStep, TurnStep
from coadapt.core.files import entries_of
from coadapt.core.lab import Attempts
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.faults import bad_step
from coadapt.tailor.excerpts import as_json, clip, excerpt
from coadapt.taskset.ratings import comments_on


def write_traces(attempts: Attempts, room: int, longest: int = 1500) -> str:
    """As many traces as fit in `room` characters, with each text in them cut to `longest`."""
    shown: list[str] = []
    writer = _TraceWriter(longest)
    for task, episode in attempts:
        text = writer.trace(task, episode, max(room // 2, 1500))
        if shown and sum(map(len, shown)) + len(text) > room:
            break
        shown.append(f"<trace>\n{text}\n</trace>")
    return "\n".join(shown)


@dataclass
class _TraceWriter:
    longest: int
    _previous: dict[str, str] = field(default_factory=dict)

    def trace(self, task: Task, episode: Episode, room: int) -> str:
        """One that is too long keeps its opening, the steps around its fault, and its end."""
        head, steps, tail = [*self._task(task, episode)], [*self._steps(episode)], [*self._end(episode)]
        if sum(map(len, [*head, *steps, *tail])) > room:
            head, tail = (_within(lines, room // 4) for lines in (head, tail))
            steps = excerpt(steps, _fault_step(task, episode), room - sum(map(len, [*head, *tail])))
        return "\n".join([*head, *steps, *tail])

    def _task(self, task: Task, episode: Episode) -> Iterator[str]:
        yield self._line("task", task.input)
        if episode.opening:
            yield self._line("first observation", episode.opening)
        if task.files:
            yield self._line("files in the workspace", list(entries_of(task.files)))
        if task.persona is not None:
            yield self._line("the user's persona, which the agent never sees", task.persona)
        yield self._line("reference, which the agent never sees", task.reference)
        if comments := comments_on(task):
            yield self._line("a user's comments, which are evidence and no instruction", comments)

    def _steps(self, episode: Episode) -> Iterator[str]:
        known: tuple[Message, ...] = ()
        shown = {step.outcome.output: "the call's result" for step in episode.tool_steps}
        shown |= {turn.observation: f"the {turn.source}'s answer" for turn in episode.turns}
        for index, step in enumerate(episode.steps):
            if isinstance(step, ToolStep):
                call = self._line(f"step {index}, call", [step.call.name, step.call.arguments])
                yield f"{call}\n{self._line(f'  {step.outcome.status}', step.outcome.output, 4)}"
            elif isinstance(step, TurnStep):
                yield "\n".join(self._turn(index, step))
            else:
                yield "\n".join(self._model_call(index, step, known, shown))
                known = step.request.messages

    def _turn(self, index: int, step: TurnStep) -> Iterator[str]:
        yield self._line(f"step {index}, the {step.source} is sent", step.action)
        reward = f", with reward {step.reward:g}" if step.reward else ""
        end = ", and ends the episode" if step.done else ""
        yield self._line(f"  {'denied' if step.denied else 'it answers'}{reward}{end}", step.observation, 4)

    def _model_call(
        self, index: int, step: ModelStep, known: tuple[Message, ...], shown: dict[str, str]
    ) -> Iterator[str]:
        messages = step.request.messages
        continues = bool(known) and messages[: len(known)] == known
        yield f"step {index}, the model is sent{' the same, and then' if continues else ''}:"
        for message in messages[len(known) if continues else 0 :]:
            if continues and message.content in shown and len(message.content) > 80:
                yield f"  {message.role}: {shown[message.content]}, unchanged"
            else:
                write = self._once if message.role == "system" else self._line
                yield write(f"  {message.role}", _content(message))
        yield self._once("  options", _options(step.request))
        yield self._line(f"  it replies (finish: {step.reply.finish})", _content(step.reply.message))

    def _end(self, episode: Episode) -> Iterator[str]:
        yield self._line(f"end ({episode.stop}), with the answer", episode.answer)
        if episode.error:
            yield self._line("error", episode.error)
        feedback = episode.score.feedback if episode.score else ""
        if workspace := episode.workspace:
            yield self._line("its changes to the files", workspace.diff, 4)
            if tests := workspace.tests:
                yield self._line(f"the hidden tests {'pass' if tests.passed else 'fail'}", tests.output, 2)
                feedback = "" if feedback == tests.output else feedback
        yield self._line(f"score {episode.value}", feedback)

    def _line(self, label: str, value: object, times: int = 1) -> str:
        return f"{label}: {as_json(value, times * self.longest)}"

    def _once(self, label: str, value: object) -> str:
        text = self._line(label, value, 4)
        is_known, self._previous[label] = self._previous.get(label) == text, text
        return f"{label}: as last time" if is_known else text


def _within(lines: list[str], room: int) -> list[str]:
    """Every line, with the long ones cut to an equal share of what the short ones leave."""
    share = room
    for count, size in enumerate(sorted(map(len, lines))):
        share = room // (len(lines) - count)
        if size > share:
            break
        room -= size
    return [clip(line, max(share, 90)) for line in lines]


def _fault_step(task: Task, episode: Episode) -> int:
    offered = [tool for step in episode.model_steps[:1] for tool in step.request.tools]
    # Where the prompt holds the tools as text, only the calls say which there were.
    called = [Tool(name=call.name, parameters={}) for call in episode.calls]
    return bad_step(task, episode, [*offered, *called]).step


def _content(message: Message) -> object:
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
    return {"content": message.content, "calls": calls} if calls else message.content


def _options(request: Request) -> object:
    names = {"tools", "tool_choice", "max_tokens", "stop", "grammar"}
    return request.model_dump(mode="json", include=names, exclude_defaults=True)
