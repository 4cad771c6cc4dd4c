"""Runs a team: the harness once for each role, with that role's prompt, input, tools and model."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from coadapt.core.candidate import Harness
from coadapt.core.chat import Message
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import ModelStep, Step, ToolStep
from coadapt.core.reasoning import split_reasoning
from coadapt.core.task import Task
from coadapt.core.text import as_text, paragraphs
from coadapt.models.json_text import read_value
from coadapt.rollout.gateway import Ended, Gateway
from coadapt.teams.plans import BadPlan, Call
from coadapt.teams.roles import USER, prompt_file, speakers
from coadapt.teams.routers import FILE, TeamFile

Solve = Callable[[Task, Gateway], Awaitable[str]]


@dataclass
class TeamTurn:
    """The team's work on one request.

    Roles without tools run side by side, where they do not read each other. Roles with tools run one at a
    time. So neither the effects nor the record depend on which role is faster.
    """

    harness: Harness
    task: Task
    gateway: Gateway
    solve: Solve
    said: dict[str, str] = field(default_factory=dict)

    async def answer(self, in_order: bool) -> str:
        """With several speakers, it is a JSON object of their replies by role."""
        gateway, team = self.gateway, self.gateway.team
        try:
            plan = await TeamFile.of(self.harness).plan_for(self.task.input, team, gateway.encoder)
            levels = plan.levels(team)
        except BadPlan as error:
            raise Ended("crashed", f"{FILE}: {error}") from None
        for level in levels:
            first, talking = len(gateway.steps), [call for call in level if not team[call.lead].tools]
            await in_parallel(self._run, talking, 1 if in_order else len(talking))
            gateway.steps[first:] = sorted(gateway.steps[first:], key=partial(_place, talking))
            await in_parallel(self._run, [call for call in level if call not in talking], 1)
        replies = {role: self.said[role] for role in speakers(team)}
        return as_text(replies) if len(replies) > 1 else replies.popitem()[1]

    async def _run(self, call: Call) -> None:
        gateway, role = self.gateway, self.gateway.team[call.lead]
        tools = tuple(tool for tool in gateway.tools if role.may_call(tool.name))
        answers = speakers(gateway.team) == [call.roles[-1]]
        own = replace(gateway, role=call.lead, tools=tools, client=gateway.client if answers else None)
        context = (
            *self._context(call, {tool.name for tool in tools}),
            Message(role="system", content=self._prompt(call)),
        )
        task = self.task.but(
            input=self._input(call), context=context, media=self.task.media * (USER in call.reads)
        )
        try:
            self.said |= dict.fromkeys(call.roles, split_reasoning(await self.solve(task, own))[1])
        finally:
            gateway.refusal = own.refusal or gateway.refusal

    def _prompt(self, call: Call) -> str:
        prompts = [self.harness.files.get(prompt_file(role), "").strip() for role in call.roles]
        if len(prompts) == 1:
            return prompts[0]
        jobs = (f"As {role}: {prompt}" for role, prompt in zip(call.roles, prompts, strict=True))
        return paragraphs("You do several jobs in turn.", *jobs, f"Write only the reply of {call.roles[-1]}.")

    def _input(self, call: Call) -> str:
        """A single source comes as it is. Of several, each role's words follow its name."""
        heard = {
            name: self._own(self.task.input, call) if name == USER else self.said[name] for name in call.reads
        }
        if len(heard) == 1:
            return heard.popitem()[1]
        return paragraphs(*(text if name == USER else f"{name}: {text}" for name, text in heard.items()))

    def _context(self, call: Call, tools: set[str]) -> Iterator[Message]:
        """The earlier turns, if it reads the user, without the calls to tools that it does not have."""
        hidden = set[str]()
        for message in self.task.context:
            if any(one.name not in tools for one in message.calls):
                hidden |= {one.id for one in message.calls}
            elif message.role == "system" or (USER in call.reads and message.call_id not in hidden):
                yield message.but(content=self._own(message.content, call))

    def _own(self, text: str, call: Call) -> str:
        """Where several roles answer, a line that is a JSON object by role shows each only its own entry."""
        if len(speakers(team := self.gateway.team)) == 1:
            return text
        lines = [(line, read_value(line)[0] if line.startswith("{") else None) for line in text.split("\n")]
        return "\n".join(
            as_text(value.get(call.roles[-1], ""))
            if isinstance(value, dict) and value and value.keys() <= team.keys()
            else line
            for line, value in lines
        )


def _place(calls: list[Call], step: Step) -> int:
    role = (
        step.request.role if isinstance(step, ModelStep) else step.role if isinstance(step, ToolStep) else ""
    )
    return [call.lead for call in calls].index(role)
