import random

import pytest

from coadapt.stats.sequential import SplitTest, chance_by_guessing, growth_of_test, level_of_look


def test_the_levels_start_at_that_of_one_verdict_and_sum_to_five_percent():
    assert [level_of_look(look) for look in (1, 2, 3)] == pytest.approx([1 / 40, 1 / 120, 1 / 240])
    assert 0.0499 < sum(map(level_of_look, range(1, 10_000))) < 0.05


def test_a_test_grows_slowly_as_its_level_falls():
    assert growth_of_test(1) == 1
    assert growth_of_test(2) == pytest.approx(((0.8416 + 2.394) / (0.8416 + 1.96)) ** 2, abs=1e-3)
    assert growth_of_test(100) == pytest.approx(((0.8416 + 4.419) / (0.8416 + 1.96)) ** 2, abs=1e-2)


def test_three_of_four_by_a_coin_is_five_in_sixteen():
    assert chance_by_guessing([1, 1, 0, 1], 0.5) == pytest.approx(5 / 16)


def test_the_wealth_is_the_mean_of_the_products_over_the_stakes():
    test = SplitTest(share=0.2)
    test.add(True, 1.0)  # z = 1
    test.add(False, 1.0)  # z = -1/4

    stakes = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75)
    assert test.wealth(1) == pytest.approx(sum((1 + s) * (1 - s / 4) for s in stakes) / 6)
    assert test.wealth(-1) == pytest.approx(sum((1 - s) * (1 + s / 4) for s in stakes) / 6)


def rulings(new, old, only_complaints, trials=200, users=1000):
    """How many trials, each looked at after every user, end for the new agent and against it."""
    generator, ends = random.Random(0), []
    for _ in range(trials):
        test = SplitTest(share=0.1)
        for _ in range(users):
            is_new = generator.random() < 0.1
            is_pleased = generator.random() < (new if is_new else old)
            if not (is_pleased and only_complaints):
                test.add(is_new, 1 if is_pleased else -1)
                if test.is_better or test.is_worse:
                    ends.append(test.is_better)
                    break
    return ends.count(True), ends.count(False)


@pytest.mark.parametrize("only_complaints", [False, True])
def test_agents_that_are_alike_are_rarely_told_apart_and_others_are(only_complaints):
    assert max(rulings(0.6, 0.6, only_complaints)) <= 0.05 * 200
    assert rulings(0.9, 0.5, only_complaints, trials=20) == (20, 0)
    assert rulings(0.2, 0.8, only_complaints, trials=20) == (0, 20)
