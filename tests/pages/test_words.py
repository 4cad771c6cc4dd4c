import pytest
from support.stored_run import result

from coadapt.core.scale import UNIT, percent
from coadapt.pages.words import compact, dollars, verdict_sentence


def test_an_improvement_is_told_with_its_interval():
    assert verdict_sentence(result()) == (
        "The agent improved. On 120 sealed test tasks its score went from 10% to 50%, "
        "a change of +40 points (95% interval +30.5 to +50)."
    )


def test_a_gain_within_the_noise_is_not_called_an_improvement():
    sentence = verdict_sentence(result(verdict="no_evidence", interval=(-0.02, 0.5)))
    assert sentence.startswith("No detectable improvement.")
    assert sentence.endswith("(95% interval -2 to +50). Chance alone could explain that.")


def test_an_unchanged_agent_is_given_no_interval():
    assert verdict_sentence(result(verdict="no_evidence", winner="start")) == (
        "Nothing beat the starting agent. It is unchanged, and scores 10% on 120 sealed test tasks."
    )


def test_an_unsound_comparison_gives_no_gain():
    sentence = verdict_sentence(result(verdict="invalid"))
    assert "not sound" in sentence
    assert "+40" not in sentence


def test_a_loss_is_called_worse():
    assert verdict_sentence(result(verdict="worse")).startswith("The agent got worse.")


def test_a_second_opening_is_part_of_the_verdict():
    assert "opened 2 times" in verdict_sentence(result(test_openings=2))


@pytest.mark.parametrize(
    ("figure", "value", "text"),
    [
        (UNIT.show_gain, 0.0003, "+0.03"),
        (UNIT.show_gain, -1e-17, "0"),
        (percent, -0.0001, "0%"),
        (percent, 2 / 3, "66.7%"),
        (compact, 999_900, "1M"),
        (compact, 0.30000000000000004, "0.3"),
    ],
)
def test_figures_are_rounded_without_misleading(figure, value, text):
    assert figure(value) == text


@pytest.mark.parametrize(
    ("usd", "shown"), [(0, "$0.00"), (0.0000954, "$0.000095"), (0.00187, "$0.0019"), (1234.5, "$1,234.50")]
)
def test_a_small_cost_is_not_shown_as_nothing(usd, shown):
    assert dollars(usd) == shown
