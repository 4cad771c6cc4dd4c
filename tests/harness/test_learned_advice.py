"""What a proposer explains of the tools' failures, and what solved episodes note for later ones."""

import json
from types import SimpleNamespace

from support.training import DENIAL, REQUEST

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.lab import Answer
from coadapt.core.task import Score, Task
from coadapt.tailor.proposers.interface import Interface
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.tailor.remedies.lessons import experience


def attempt(value, call, *steps):
    asked = ModelStep(request=REQUEST, reply=Reply(message=Message(role="assistant", calls=(call,))))
    episode = Episode(id="", candidate="", task="t", seed=0, steps=(asked, *steps), score=Score(value=value))
    return Task(id="t", input="refund me"), episode


async def test_the_proposers_explanation_goes_into_the_prompt_and_beside_the_error():
    async def ask(question):
        assert "Order ... is locked" in question.text
        return Answer(text="1: Unlock the order first.\n9: No such failure.")

    failed = DENIAL.but(outcome=DENIAL.outcome.but(output="Order 7 is locked"))
    lab = SimpleNamespace(proposer=ask, ask=ask, tools=())

    ((harness, _),) = await Interface().open(None)(
        Candidate(harness=seed_harness()), [attempt(0, failed.call, failed)], (), lab
    )

    assert [row["advice"] for row in json.loads(harness.files["failures.json"])] == [
        "Unlock the order first."
    ]
    assert "Unlock the order first." in harness.files["prompt.md"]


def test_only_a_solved_episodes_notes_in_the_store_of_experience_are_kept():
    notes = [(1, "experience", "Look first."), (0, "experience", "Guess."), (1, "beliefs", "It is 7.")]
    calls = [
        (value, ToolCall(name="update_store", arguments={"store": s, "note": n})) for value, s, n in notes
    ]

    assert experience([attempt(*one) for one in calls]) == {"Look first.": "me refund"}
