from hypothesis import given, settings
from hypothesis import strategies as st

from coadapt.core.task import Task
from coadapt.taskset.near_copies import NearCopies
from coadapt.traffic.splitting import by_time, traffic_splits


def tasks_of(pairs):
    return [Task(id=str(n), input=text, group=user) for n, (user, text) in enumerate(pairs)]


@settings(max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 40).map(str), st.integers(0, 80).map("ask {}".format)), max_size=80),
    st.data(),
)
def test_the_test_is_fresh_and_later_and_shares_no_user_or_copy(pairs, data):
    tasks = tasks_of(pairs)
    fresh = data.draw(st.integers(0, len(tasks)))

    earlier, test = by_time(tasks, fresh, seed=0)

    for late in test:
        assert int(late.id) >= len(tasks) - fresh
        assert all(
            int(one.id) < int(late.id) and one.group != late.group and one.input != late.input
            for one in earlier
        )
    assert len({task.input for task in test}) == len(test)
    assert 2 * len(earlier) >= len(tasks) - (2 * fresh + 4) // 5


def test_users_who_keep_coming_back_are_parted_between_the_sides():
    earlier, test = by_time(tasks_of((f"user {n % 20}", f"question {n}") for n in range(200)), 200, seed=0)

    assert (len(earlier), len(test)) == (60, 40)
    assert len({task.group for task in earlier}) == len({task.group for task in test}) == 10


def test_a_near_copy_stays_on_one_side_whatever_its_case_and_punctuation():
    long = "my new card has still not come although I ordered it from you three whole weeks ago"
    texts = [
        "Where is my card?",
        long,
        *(f"question {n}" for n in range(40)),
        "where is my card",
        f"Hello, {long}",
    ]

    earlier, test = by_time(tasks_of((str(n), text) for n, text in enumerate(texts)), len(texts), seed=0)

    assert {"42", "43"} <= {task.id for task in test} and {"0", "1"}.isdisjoint(task.id for task in earlier)


def test_training_shares_no_user_or_near_copy_with_validation():
    earlier = tasks_of((f"user {n % 31}", f"Question {n % 70}{'?' * (n // 70)}") for n in range(140))
    test = [Task(id=f"t{n}", input=f"other {n}") for n in range(6)]

    splits = traffic_splits(earlier, test, None, seed=0)

    assert {task.group for task in splits.train}.isdisjoint(task.group for task in splits.validation)
    assert len(splits.train) > 20 and not any(task in NearCopies(splits.validation) for task in splits.train)
