"""Which decoders are proposed as children."""

from dataclasses import dataclass, field

from support.playing import Script

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request, Usage
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.history import Born, Rejected
from coadapt.core.task import Task
from coadapt.decode import Decoders, Decoding
from coadapt.tailor.decoding import DecoderChoice

PARENT = Candidate(harness=Harness(files={}))
REPLY = Reply(message=Message(role="assistant", content="a"), usage=Usage(reply_tokens=10, requests=1))


@dataclass
class OneCallLab:
    """Each episode is one request to the candidate's decoder."""

    decoders: Decoders
    admitted: list = field(default_factory=lambda: [PARENT])
    events: list = field(default_factory=list)

    def allowance(self):
        return 40

    def draw(self, count):
        return [Task(id=str(number), input="?") for number in range(count)]

    def record(self, event):
        self.events.append(event)

    async def admit(self, child, parent):
        self.admitted.append(child)

    async def run(self, trials):
        return [await self._episode(trial) for trial in trials]

    async def _episode(self, trial):
        assert trial.candidate in self.admitted
        request = Request(messages=(Message(role="user", content=trial.task.input),))
        step = ModelStep(
            request=request, reply=await self.decoders.model(None, trial.candidate.decoding)(request)
        )
        return Episode(id="e", candidate=trial.candidate.id, task=trial.task.id, seed=0, steps=(step,))


async def test_children_stay_within_the_cost_limit_and_keep_the_users_own_settings():
    choose = ["best-of-n", {"method": "majority-vote", "n": 5}, "aligner"]
    table = Decoding(choose=choose, guide="support.decoding:vowels", max_cost=5)
    lab = OneCallLab(Decoders(Script((REPLY,)), table))

    children = await DecoderChoice(table.ladders, table.max_cost, lambda d: d["method"] == "aligner")(
        PARENT, lab
    )

    proposed = ["best-of-n (n = 4)", "majority-vote (n = 5)", "best-of-n (n = 2)"]
    assert [event.decoder for event in lab.events if isinstance(event, Born)] == proposed
    assert [child.decoding["n"] for child in children] == [4, 5, 2]
    assert [event.reason for event in lab.events if isinstance(event, Rejected)] == [
        "aligner needs an adapter, and this agent has none.",
        "best-of-n (n = 8) took 8.0 times the tokens, over the limit of 5.",
    ]
