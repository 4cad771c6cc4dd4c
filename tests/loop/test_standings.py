import pytest
from support.worlds import named

from coadapt.core.chat import Message, Reply, Request, Tokens
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Score
from coadapt.loop.ranking import cheapest_to_train_first


def episodes(right, shared, own):
    """Of 25 tasks, `right` are solved. Each prompt has `shared` tokens in common and `own` more."""
    played = {}
    for task in range(25):
        tokens = Tokens(prompt=[0] * shared + [task + 1] * own, reply=[], logp_sampled=[], temperature=1)
        reply = Reply(message=Message(role="assistant"), tokens=tokens)
        step = ModelStep(request=Request(messages=[Message(role="user")]), reply=reply)
        played[task] = Episode(
            id="", candidate="", task="", seed=0, steps=[step], score=Score(value=task < right)
        )
    return played


# The best has 20 of 25, so its standard error is 0.08, or two tasks. Its tree has 100 + 25 * 100 tokens.
@pytest.mark.parametrize(
    ("rival", "leads"),
    [(episodes(19, 500, 20), True), (episodes(17, 500, 20), False), (episodes(19, 10, 90), False)],
)
def test_a_rival_within_the_noise_leads_only_if_its_tree_is_clearly_smaller(rival, leads):
    ranked = [named("best"), named("rival")]
    played = {ranked[0].id: episodes(20, 100, 100), ranked[1].id: rival}

    assert cheapest_to_train_first(ranked, played) == (ranked[::-1] if leads else ranked)
