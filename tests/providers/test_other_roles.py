"""A reasoning model as the judge, as the proposer and under `doctor`, all with the default limits."""

import pytest
from support.projects import sums
from support.providers import FLAGGED, VLLM, Anthropic, Google, OpenAI, OpenRouter, mock_provider
from support.providers.cases import CASES, Case

import coadapt
from coadapt.core.episode import Episode
from coadapt.core.task import Task
from coadapt.models.hosted import Endpoint, HostedModel
from coadapt.taskset.scorers.judge import Judge


@pytest.mark.parametrize("case", CASES, ids=str)
async def test_a_judge_grades_by_its_answer_and_not_by_its_thoughts(start, case):
    mock = start(case, lambda _: "It is half right.\nScore: 0.5")
    episode = Episode(id="e", candidate="c", task="t", seed=0, answer="5 or 6")

    async with HostedModel(Endpoint(**case.table(mock))) as hosted:
        score = await Judge(hosted.model(), "It is right.")(Task(id="t", input="Add 2 and 3."), episode)

    assert (score.value, score.feedback) == (0.5, "It is half right.")


@pytest.mark.parametrize("case", [Case(VLLM, has_prefix=False), Case(OpenAI, has_prefix=True)], ids=str)
def test_a_proposers_thoughts_and_their_code_fence_stay_out_of_the_prompt(start, case, tmp_path):
    with mock_provider(lambda request: "yes" if "Agree." in str(request.prompt) else "no") as agent:
        project = coadapt.Project(
            [{"input": f"Is {n} a number?", "reference": "yes"} for n in range(30)],
            model={"name": "agreeable", "url": agent.url},
            proposer=case.table(start(case, lambda _: "Agree.")),
            search={"rounds": 1, "proposers": [{"use": "revise", "form": "prompt"}]},
            budget={"episodes": 60},
            folder=tmp_path,
        )
        result = coadapt.evolve(project)

    assert result.files["prompt.md"] == "Agree.\n"


def test_doctor_passes_three_reasoning_models_and_prices_them_unasked(start, tmp_path):
    roles = {
        "model": (OpenAI, "Forty."),
        "judge": (Google, "Wrong.\nScore: 0"),
        "proposer": (Anthropic, "OK"),
    }
    tables = {}
    for role, (provider, text) in roles.items():
        case = Case(provider, has_prefix=True)
        tables[role] = case.table(start(case, lambda _, text=text: text))

    checkup = coadapt.doctor(
        coadapt.Project(sums(), scorer="judge", budget={"usd": 100}, folder=tmp_path, **tables)
    )

    levels = {finding.check: finding.level for finding in checkup.findings}
    assert [levels[check] for check in ("model", "judge", "proposer", "agent")] == ["ok"] * 4
    assert checkup.healthy
    assert checkup.usd > 16 * 600 * 30 / 1e6


def test_a_flagged_task_is_left_out_and_named(start, tmp_path):
    mock = start(case := Case(OpenRouter, has_prefix=True), lambda _: "yes")
    rows = [{"id": f"task-{n}", "input": f"Say yes, {n}.", "reference": "yes"} for n in range(30)]
    rude = {"id": "the-rude-one", "input": FLAGGED, "reference": "yes"}
    splits = {"train": rows[:10], "validation": [*rows[10:20], rude], "test": rows[20:]}

    found = coadapt.evaluate(coadapt.Project(splits, model=case.table(mock), folder=tmp_path))

    assert (found.tasks, found.score) == (10, 1)
    assert "the-rude-one" in " ".join(found.notes)
