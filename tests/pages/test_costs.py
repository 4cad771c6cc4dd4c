from coadapt.core.chat import Usage
from coadapt.core.explanation import ExplanationCost
from coadapt.core.history import Born
from coadapt.core.scale import UNIT
from coadapt.pages.costs import costs
from coadapt.pages.curves import front
from coadapt.pages.lineage import Node
from coadapt.store.progress import Progress, Spent
from coadapt.store.trials import Standing


def test_requests_without_a_reply_and_explanations_are_in_both_tables():
    account = {"agent": Usage(prompt_tokens=900, requests=9, usd=3), "judge": Usage(requests=2, usd=1)}
    progress = Progress(current="a", round=2, phase="finished", model_calls=12, usd=4.5, account=account)
    phases = [
        Spent(1, "harness", 0, 2, 200, 1),
        Spent(1, "weights", 0, 5, 500, 2),
        Spent(2, "harness", 0, 6, 600, 3),
    ]
    explained = ExplanationCost(usd=2, account={"agent": Usage(prompt_tokens=50, requests=1, usd=2)})

    found = costs(progress, phases, explained)

    assert found.total == (13, 950, 6.5)
    assert found.by_role == {"Agent": (10, 950, 5), "Judge": (2, 0, 1), "Failed or under way": (1, 0, 0.5)}
    assert found.by_stage == {
        "Round 1": (5, 500, 2),
        "Round 2": (1, 100, 1),
        "Test": (6, 300, 1.5),
        "Explanations": (1, 50, 2),
    }


def test_a_run_without_an_account_keeps_its_totals():
    found = costs(Progress(current="a", model_calls=7, tokens=800, usd=2), [], ExplanationCost())
    assert (found.by_role, found.by_stage) == (
        {"Not itemised": (7, 800, 2)},
        {"Search and test": (7, 800, 2)},
    )


def test_the_front_leaves_out_the_dominated_and_the_barely_tried():
    standings = {
        "dear and best": Standing(40, 0.9, 900, 0),
        "dear and no better": Standing(40, 0.9, 950, 0),
        "cheap": Standing(20, 0.5, 100, 0),
        "as cheap and worse": Standing(40, 0.4, 100, 0),
        "lucky": Standing(4, 1.0, 50, 0),
    }
    nodes = [Node(Born(candidate=name, parent=None), 1, None, its) for name, its in standings.items()]
    assert [node.born.candidate for node, _ in front(nodes, UNIT).members] == ["cheap", "dear and best"]
