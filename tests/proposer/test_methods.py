"""The methods that prompt a proposer. Each scripted one remembers nothing that its request does not hold."""

import json
import re

import pytest
from support.proposing import events, evolve_in_two_goes, file_of, heeded

import coadapt
from coadapt.core.candidate import Harness
from coadapt.core.lab import Answer
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.tailor.proposers.forms import FORMS
from coadapt.tailor.remedies.blocks import seed_harness

SEED = seed_harness()


def rules_in(text):
    return re.findall(r"\b(?:odd|rhyme|even)\b", text)


def shown_rules(text):
    return rules_in(text.partition("</instructions>")[0])


def asked_once(proposer):
    return len({json.dumps(body) for body in proposer.requests}) == len(proposer.requests)


def climber(body):
    """Adds the next rule that it has not seen, and takes back the last one if that is known to have lost."""
    text = body["messages"][-1]["content"]
    if "compare the versions" in text:
        return "Judged."
    rules, losses = shown_rules(text), re.findall(r"and lost (\d+)", text)
    kept = rules[:-1] if losses and int(losses[-1]) else rules
    return " ".join([*kept, *[rule for rule in ("odd", "rhyme", "even") if rule not in rules_in(text)][:1]])


def test_rhi_takes_back_a_rule_that_lost_its_comparison_and_goes_on(tmp_path):
    with heeded(tmp_path, climber, 'method = "rhi"\nchildren = 3') as proposer:
        result = evolve_in_two_goes(tmp_path, episodes=32)

    versions = [file_of(tmp_path, born.candidate, "prompt.md") for born in events(tmp_path, "born")[1:]]
    assert versions == ["odd\n", "odd rhyme\n", "odd even\n"]
    assert result.after == 1 and asked_once(proposer)
    last = proposer.requests[-2]["messages"][-1]["content"]
    assert re.search(r"Version 3 won 0 and lost [1-5] of 6 requests. Judged.", last)


def test_revisions_build_on_each_other_and_the_best_version_enters(tmp_path):
    part = 'proposers = [{ use = "revise", form = "prompt", revisions = 3, repairs = 0 }]\nchildren = 1'
    with heeded(tmp_path, climber, part, episodes=120) as proposer:
        result = coadapt.evolve(tmp_path)

    shown = [shown_rules(body["messages"][-1]["content"]) for body in proposer.requests[1:]]
    assert shown == [[], ["odd"], ["odd", "rhyme"]]
    assert file_of(tmp_path, result.winner, "prompt.md") == "odd\n"


def inventor():
    """Unrelated ideas come in a fixed order. A variation joins all the ideas that have scored."""
    unrelated = iter(["rhyme", "odd", "even", "sing", "hum", "dance"])

    def respond(body):
        text = body["messages"][-1]["content"]
        if "# The idea" in text:
            return text.partition("# The idea")[2].strip().splitlines()[0]
        if "Vary it" in text:
            return " ".join(sorted(re.findall(r"^- (?!0\.00)[\d.]+: (\w+)$", text, re.MULTILINE)))
        return next(unrelated) if "unrelated" in text else "OK"

    return respond


@pytest.mark.parametrize(("exploit", "winners"), [(0.34, ["even odd\n"]), (0, ["odd\n", "even\n"])])
def test_execution_guided_search_joins_the_leaders_only_if_it_exploits(tmp_path, exploit, winners):
    settings = f'form = "prompt", generations = 2, ideas = 3, tasks = 6, exploit = {exploit}'
    search = f'method = "execution-guided-search"\nchildren = 2\nproposers.ideate = {{ {settings} }}'
    with heeded(tmp_path, inventor(), search, episodes=220) as proposer:
        result = evolve_in_two_goes(tmp_path, episodes=36)

    assert file_of(tmp_path, result.winner, "prompt.md") in winners
    assert len(proposer.requests) == 1 + 2 * 6 and len(events(tmp_path, "born")) == 1 + 2


@pytest.mark.parametrize("text", ["Be brief.", "Here:\n<instructions>\nBe brief.\n</instructions>\nEnjoy!"])
def test_a_reply_in_the_prompt_form_replaces_the_prompt_alone(text):
    assert FORMS["prompt"].read(Answer(text=text), SEED) == SEED.with_files({"prompt.md": "Be brief.\n"})
    assert FORMS["prompt"].read(Answer(text=text), Harness(files={})).files == {
        "overlay/instructions.md": "Be brief.\n"
    }


@pytest.mark.parametrize("answer", [Answer(text=" "), Answer(text="Be", finish="cut_off")])
def test_an_empty_or_unfinished_prompt_is_rejected(answer):
    with pytest.raises(InvalidEdit):
        FORMS["prompt"].read(answer, SEED)


def test_a_form_writes_what_it_reads_back_and_nothing_that_it_cannot_express():
    worded = SEED.with_files({"prompt.md": "Be brief.\n"})
    coded = Harness(files={k: v for k, v in worded.files.items() if k != "memory.py"} | {"a.py": "x = 1\n"})

    for name, harness in [("prompt", worded), ("files", coded)]:
        assert FORMS[name].read(Answer(text=FORMS[name].write(harness, SEED)), SEED) == harness
    assert FORMS["prompt"].write(coded, SEED) is None
