from hypothesis import given
from hypothesis import strategies as st

from coadapt.models.local.cache import PrefixCache


def held(cache, root, ids):
    path = []
    cache.follow(root, path, ids)
    cached = len(path)
    cache.grow(root, path, ids[cached:])
    return path, cached


def test_the_end_of_the_least_recently_used_sequence_is_evicted_first():
    cache = PrefixCache(6)
    for ids in ([1, 2, 3], [4, 5, 6], [1, 2, 3], [7]):
        cache.release(held(cache, None, ids)[0])

    assert [held(cache, None, ids)[1] for ids in ([1, 2, 3], [4, 5, 6])] == [3, 2]


def test_forgetting_one_root_frees_its_slots_and_keeps_the_others():
    cache = PrefixCache(6)
    for root in ("kept", "dropped"):
        cache.release(held(cache, root, [1, 2, 3])[0])

    cache.forget("dropped")

    assert [held(cache, root, [1, 2, 3])[1] for root in ("dropped", "kept")] == [0, 3]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.lists(st.integers(0, 1), max_size=5), st.booleans())))
def test_a_slot_on_a_path_always_holds_the_prefix_that_was_computed_into_it(steps):
    cache, contents, live = PrefixCache(11), {}, []
    for root, ids, forget in steps:
        path, cached = held(cache, root, ids)
        contents |= {slot: (root, ids[: depth + 1]) for depth, slot in enumerate(path) if depth >= cached}
        live.append((root, ids, path))
        for root, ids, path in live:
            assert [contents[slot] for slot in path] == [(root, ids[: end + 1]) for end in range(len(ids))]
        if len(live) == 2:
            root, _, path = live.pop(0)
            cache.release(path)
            if forget and root != live[0][0]:
                cache.forget(root)
    assert set(contents) <= set(range(11))
