"""An episode as a page tells it: what the agent got and did, how it ended, and why it scored so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from coadapt.core.chat import Tool
from coadapt.core.episode import Episode, ModelStep, Stop, ToolStep, TurnStep
from coadapt.core.history import Evidence
from coadapt.core.scale import ScoreRange, percent
from coadapt.core.task import Task
from coadapt.pages.words import count
from coadapt.tailor.diagnosis.faults import diagnose
from coadapt.tailor.diagnosis.tool_calls import CallResult, moves
from coadapt.tailor.diagnosis.turns import turns_of

_STOPS: dict[Stop, str] = {
    "called": "It made its calls. These tools have no code, so the calls are its answer.",
    "step_limit": "It was stopped before it had finished.",
    "time_limit": "It ran out of time.",
    "context_limit": "Its prompt outgrew the model's context.",
    "crashed": "It crashed.",
    "paused": "It was paused, for training to take it up later.",
    "flagged": "A provider's moderation refused one of its requests.",
}
_CAUSES = {
    "violation": "Denied call",
    "overran": "Ran out of turns",
    "overflow": "Prompt too long",
    "cut_off": "Reply cut off",
    "no_call": "No tool call",
    "unread_call": "Call not recognised",
}


def cause_name(kind: str) -> str:
    return _CAUSES.get(kind) or kind.replace("_", " ").capitalize()


class Transcript:
    """`tools` are the kernel's. Where they were not stored, no cause is named."""

    def __init__(self, task: Task, episode: Episode, tools: Sequence[Tool] | None) -> None:
        self.task, self.episode, self._tools = task, episode, tools

    @property
    def ending(self) -> str:
        episode, replies = self.episode, self.episode.model_steps
        if episode.stop != "answered":
            return _STOPS[episode.stop]
        if replies and replies[-1].reply.finish == "length":
            return "Its last reply was cut off at the limit on tokens."
        if turns_of(self.task, episode)[-1].ran_out:
            return "It ran out of turns while it was still calling tools, and gave no answer."
        if episode.turns and episode.turns[-1].done:
            return f"The {episode.turns[-1].source} ended it."
        return "It answered." if episode.answer.strip() or episode.workspace else "It gave an empty answer."

    def scoring(self, scale: ScoreRange) -> Iterator[str]:
        """What set the score, apart from the scorer's own words."""
        episode, score = self.episode, self.episode.score
        if score is None:
            yield "It has no score, so it counts neither way."
            return
        if episode.violations:
            yield (
                f"The kernel denied {count(episode.violations, 'call')}, which sets the score to "
                f"{scale.show(scale.low)}. The scorer gave {scale.show(scale.score(score.share))}."
            )
        elif score.share < 1 and not score.feedback:
            yield "The scorer gave no reason."
        if score.parts:
            yield f"Parts: {', '.join(f'{name} {percent(part)}' for name, part in score.parts.items())}."

    @cached_property
    def cause(self) -> tuple[str, Evidence] | None:
        """If it scored below the top, the kind of fault that the search's rules find, and where."""
        faults = () if self._tools is None else diagnose([(self.task, self.episode)], self._tools)
        return (cause_name(faults[0].kind), faults[0].evidence[0]) if faults else None

    @cached_property
    def own_results(self) -> dict[int, list[CallResult]]:
        """What a program's own tools returned, by the step of the reply that called them."""
        results = defaultdict(list)
        for move in moves(self.episode):
            if isinstance(self.episode.steps[move.step], ModelStep) and move.output:
                results[move.step].append(move)
        return dict(results)

    def departs(self, index: int) -> bool:
        """Whether a call or a reply to the world is not the one that the model had written."""
        step, earlier = self.episode.steps[index], reversed(self.episode.steps[:index])
        said = next((one.delivered for one in earlier if isinstance(one, ModelStep)), None)
        if isinstance(step, TurnStep):
            is_repeat = index > 0 and isinstance(self.episode.steps[index - 1], TurnStep)
            return not is_repeat and step.action.strip() != (said.content.strip() if said else None)
        if not (isinstance(step, ToolStep) and said and said.calls and self.episode.by_harness):
            return False
        return all(
            (call.name, call.arguments) != (step.call.name, step.call.arguments) for call in said.calls
        )
