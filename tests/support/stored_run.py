"""Runs written through the store's own interface, in the order in which the loop writes them."""

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request, Tool, ToolCall, Usage
from coadapt.core.episode import Episode, ModelStep, ToolStep
from coadapt.core.history import (
    Born,
    CandidateScore,
    Diagnosed,
    Edit,
    Entry,
    Evidence,
    Fault,
    Gated,
    Noted,
    Rejected,
    Selected,
    Trained,
)
from coadapt.core.kernel import Outcome, Receipt
from coadapt.core.record import digest
from coadapt.core.result import Cells, Effect, Result
from coadapt.core.task import Score, Task
from coadapt.store.progress import Progress
from coadapt.store.run import Header

SEALED = "a sealed request"


def result(**changes):
    made = Result(
        verdict="improved",
        test_tasks=120,
        before=0.1,
        after=0.5,
        gain=0.4,
        interval=(0.305, 0.5),
        cells=Cells(base=0.1, harness=0.3, weights=0.2, both=0.5),
        effects={
            "harness": Effect(gain=0.2, interval=(0.12, 0.28)),
            "weights": Effect(gain=0.1, interval=(0.03, 0.17)),
            "interaction": Effect(gain=0.1, interval=(-0.02, 0.22)),
        },
        fixed=(),
        broken=(),
        candidates={"base": "start"},
        winner="winner",
        violations=0,
        mediation="mediated",
        episodes=2480,
        model_calls=3100,
        tokens=1_234_567,
        usd=0.0,
        minutes=11.0,
        test_openings=1,
        notes=(),
        report=".coadapt/report.html",
        log=".coadapt/kernel/log.jsonl",
    )
    return made.but(**changes)


class StoredRun:
    """`text` goes into every field that a task, a model or a tool can fill."""

    def __init__(self, store, text="plain"):
        self.store, self.text, self.round = store, text, 0
        self.start = self.candidate("start")
        settings = {
            "model": {"name": f"tiny-model {text}", "url": "http://user:hunter2@localhost/v1"},
            "scorer": "exact",
            "budget": {"episodes": 2000, "usd": None},
        }
        sizes = {"train": 4, "validation": 4, "test": 4}
        header = Header(
            inputs={"text": text}, settings=settings, start=self.start, tasks=sizes, started="today"
        )
        self.run = store.open_run(header)
        schema = {"type": "object", "properties": {"order": {"type": "string"}, "note": {"type": "string"}}}
        self.run.set_tools(
            [Tool(name="refund", description=f"Gives the money back. {text}", parameters=schema)]
        )
        self.record(Born(candidate=self.start, parent=None))

    def candidate(self, name):
        candidate = Candidate(harness=Harness(files={"prompt.md": f"{name} prompt {self.text}"}))
        self.store.put_candidate(candidate)
        return candidate.id

    def record(self, event):
        self.run.add_entry(Entry(round=self.round, event=event))

    def edit(self, name, **changes):
        diff = f"--- a/prompt.md\n+++ b/prompt.md\n@@ -1,2 +1,2 @@\n same\n-old line\n+{name} {self.text}\n"
        return Edit(name=name, module="action", reason=f"why {name} {self.text}", diff=diff).but(**changes)

    def child(self, parent, name, method="", **changes):
        child = self.candidate(name)
        edits = () if method else (self.edit(name, **changes),)
        self.record(Born(candidate=child, parent=parent, edits=edits, method=method))
        return child

    def trial(self, candidate, split, index, value, denied=False, guided=False, steps=1):
        task = Task(id=f"{split}-{index}", input=f"{SEALED if split == 'test' else 'request'} {self.text}")
        call = ToolCall(name="refund", arguments={"order": task.id, "note": self.text})
        request = Request(messages=(Message(role="user", content=task.input),))
        usage = Usage(prompt_tokens=90, reply_tokens=10, requests=1)
        reply = Reply(message=Message(role="assistant", content=self.text, calls=(call,)), usage=usage)
        status, output = ("denied", "Over the limit") if denied else ("ok", "Done")
        receipt = Receipt(index=7, leaf="", signature="")
        outcome = Outcome(status=status, output=f"{output} {self.text}", receipt=receipt)
        episode = Episode(
            id=digest([candidate, task.id, guided, self.round if split == "train" else 0]),
            candidate=candidate,
            task=task.id,
            seed=0,
            steps=(ModelStep(request=request, reply=reply), ToolStep(call=call, outcome=outcome)) * steps,
            answer=f"answer of {candidate[:8]} {self.text}",
            score=None if value is None else Score(value=value, feedback=self.text),
        )
        self.run.add_tasks(split, [task])
        self.store.put_episode(episode)
        self.run.add_trial(episode, split, self.round, guided)
        return episode.id

    def select(self, phase, scores, survivors, spent):
        """`scores` holds each candidate's values on the validation tasks, best candidate first."""
        standings = []
        for candidate, values in scores.items():
            for index, value in enumerate(values):
                self.trial(candidate, "validation", index, value)
            known = [value for value in values if value is not None]
            figures = {"score": sum(known) / len(known), "partial": 0, "tokens": 100, "violations": 0}
            standings.append(CandidateScore(candidate=candidate, tasks=len(known), **figures))
        self.record(Selected(phase=phase, standings=tuple(standings), survivors=survivors, spent=spent))

    def search(self):
        """One round: two edits, of which one survives and is then trained."""
        self.round = 1
        self.denied = self.trial(self.start, "train", 0, 1, denied=True)
        self.trial(self.start, "train", 1, 0)
        self.trial(self.start, "train", 1, 1, guided=True)
        evidence = Evidence(episode=self.denied, task="train-0", step=1, detail=f"too much {self.text}")
        fault = Fault(kind="denied_call", module="action", evidence=(evidence,))
        self.record(Diagnosed(candidate=self.start, episodes=2, failed=2, faults=(fault,)))
        self.record(Rejected(parent=self.start, reason=f"crashed {self.text}", edits=(self.edit("ledger"),)))
        self.edited = self.child(self.start, "examples", copies=("train-1",))
        self.loser = self.child(self.start, "retry")
        scores = {self.edited: [0, 1, 1, 0], self.start: [1, 0, 0, 0], self.loser: [None, 0]}
        self.select("harness", scores, (self.edited,), spent=13)
        self.record(Gated(candidate=self.edited, parent=self.start, promoted=True, reason="It led."))
        for step, figures in enumerate([{"kl": None}, {"kl": 0.01}, {"kl": 0.04, "loss": 1.0}]):
            self.record(Trained(parent=self.edited, step=step, reward=0.2 * step, figures=figures))
        self.winner = self.child(self.edited, "trained", method="apa")
        self.select("weights", {self.winner: [0, 1, 1, 1], self.edited: [0, 1, 1, 0]}, (self.winner,), 20)
        self.record(Gated(candidate=self.winner, parent=self.edited, promoted=True, reason="It led."))
        self.record(Noted(text=f"a note {self.text}"))
        account = {"agent": Usage(prompt_tokens=1_234_567, requests=3100)}
        spent = {"episodes": 2480, "model_calls": 3100, "account": account, "elapsed_s": 660}
        self.run.set_progress(
            Progress(current=self.winner, round=1, fraction=0.5, isolation="Landlock", **spent)
        )
        return self

    def unseal(self):
        self.before = [self.trial(self.start, "test", i, value) for i, value in enumerate([1, 0, 0, 0])]
        self.after = [self.trial(self.winner, "test", i, 1, denied=i == 0) for i in range(4)]
        return self

    def finish(self, **changes):
        tasks = {"fixed": ("test-1", "test-2", "test-3"), "broken": ("test-0",)}
        self.run.finish(result(winner=self.winner, candidates={"base": self.start}, **tasks).but(**changes))
        return self
