"""A search proposes no forced call to a model that takes none."""

import pytest

from coadapt.core.candidate import Harness
from coadapt.core.chat import Tool
from coadapt.core.task import Task
from coadapt.tailor.proposers.prompting import instructions
from coadapt.tailor.proposers.space import Space
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.program.library import remedies
from coadapt.tailor.remedies.program.profile import ProgramProfile
from coadapt.tailor.remedies.proposals import apply

OURS = Harness(files={"agent.py": "", "settings.json": '{"call_first": false, "max_turns": 4}'})
PROGRAM = Harness(files={})
TOOLS = (Tool(name="add"),)


@pytest.mark.parametrize("can_force", [True, False])
def test_call_first_is_offered_only_to_a_model_that_can_be_forced(can_force):
    abilities = frozenset(() if can_force else ("no_forced_call",))
    inputs = RemedyInput([Task(id="t", input="Add.", reference="5")], TOOLS, abilities, (), ())
    overlay_remedies = remedies(ProgramProfile("", None, TOOLS, ()))

    assert bool(apply(OURS, ["call-first"], inputs).edits) == can_force
    assert bool(apply(PROGRAM, ["call-first"], inputs, overlay_remedies).edits) == can_force
    assert ("call_first" in Space.of(OURS, inputs, {}, remedies=False).axes) == can_force
    for harness in (OURS, PROGRAM):
        assert ("cannot be forced" in instructions(harness, abilities)) != can_force
