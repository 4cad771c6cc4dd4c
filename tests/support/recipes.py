"""Every training method, the settings and files that each requires, and episodes for them to learn from."""

import json
import random
import tomllib
from pathlib import Path

from support.training import DENIAL, turn

from coadapt.core.chat import Message, Reply, Request, ToolCall
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.method import CATALOGUE, methods
from coadapt.core.task import Score
from coadapt.training.batch import GroupWithBaseline
from coadapt.training.recipe import load_recipe
from coadapt.training.slots import Reward

METHODS = [m for m in methods() if m.area in ("training", "safety") and "reduce" in m.recipe]
IDS = [method.id for method in METHODS]
NEED_A_PROJECT = [m.id for m in METHODS if "reward_model" in m.recipe or m.id == "deliberative-alignment"]
"""These learn from labels, a policy or a judge, and otherwise are their parents."""
NEED_DIALS = ["cita", "clp", "controllable-po", "dpa", "mah-dpo", "ric"]
NEED_A_TEAM = ["advantage-alignment", "advgame", "mote", "sparta"]
PARENTS = {
    m.id: parent
    for m in METHODS
    if (parent := tomllib.loads((CATALOGUE / m.area / f"{m.id}.toml").read_text()).get("extends"))
}
CONTEXT = "Answer the question."
ANSWERS = {"hello": "a", "Paris": "d"}
LETTERS = "abcd"

COUNTDOWN = Path(__file__).parents[2] / "examples" / "countdown"
_WITH_TEACHER = {"teacher": {"adapter": "teacher"}}
REQUIRED_SETTINGS = {
    "adpa": _WITH_TEACHER,
    "awpo": {"loss": {"part": "fair"}},
    "biasgrpo": {"reward_model": {"model": "classifier"}},
    "blockwise": {"credit": {"blocks": {"parts": ["right", "fair"]}}},
    "c-morl": {"rewards": {"floors": {"goal": "right"}}},
    "dvao": {"advantage": {"weights": {"right": 1, "fair": 0.5}}},
    "frozen-norm": {"rewards": {"frozen_norm": {"parts": ["right", "fair"]}}},
    "had": _WITH_TEACHER,
    "irepo": {"loss": {"voters": ["right", "fair"]}},
    "map": {"rewards": {"constrained": {"levels": {"right": 0.9}}}},
    "meta-ability-merge": {"start": {"first": 1.0}},
    "mocan": {"rewards": {"constrained": {"levels": {"fair": 0.7}}}},
    "on-policy-distill": _WITH_TEACHER,
    "opsa": {"teacher": {"adapter": "teacher", "context": CONTEXT}},
    "pal": {"reward_model": {"user": "ann"}},
    "progress-advantage": _WITH_TEACHER,
    "pust": {**_WITH_TEACHER, "credit": {"transfer": {"weight": 1.5}}},
    "rto": _WITH_TEACHER,
    "sacpo": {"reference": {"adapter": "first"}},
    "sera": {"mix": "pairs.jsonl"},
    "simplemix": {"mix": "pairs.jsonl"},
    "sparta": {"revise": {"combat": {"roles": ["a", "b", "c"]}}},
    "stream-of-search": {"revise": f"{COUNTDOWN}/search.py:Countdown"},
    "tcsr": {"rewards": {"worst_turn": {"prefix": ""}}},
    "uncertainty-penalty": {"rewards": {"pessimistic": {"members": ["right", "fair"]}}},
}


def write_required_files(folder):
    """Write the files that `REQUIRED_SETTINGS` names, other than the adapters."""
    pairs = [{"prompt": question, "chosen": answer, "rejected": "b"} for question, answer in ANSWERS.items()]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))


def recipe(method, root, **overrides):
    return load_recipe(
        method, {"rank": 4, "alpha": 12} | REQUIRED_SETTINGS.get(method, {}) | overrides, root, acts=False
    )


def watched(settings):
    """`settings` with a part that changes nothing, and the list to which that adds each update's batch."""
    batches = []

    class Watch(Reward):
        def __call__(self, group):
            return [attempt.reward for attempt in group]

        def report(self, batch):
            batches.append(batch)
            return {}

    return settings.but(rewards=(*settings.rewards, Watch())), batches


def chat_episode(network, question, replies, value, *, seen=("",), calls=(), denied=False, **more):
    """The user answers reply k with `seen[k]`. The turns listed in `calls` call a tool."""
    messages, steps = (*more.pop("before", ()), Message(role="user", content=question)), []
    bare = more.pop("bare", False) and network.tokenizer.encode(question)
    parts = more.pop("parts", {"right": float(value >= 1), "fair": 0.2 + 0.6 * value})
    for index, reply in enumerate(replies):
        request = Request(messages=messages)
        ids = network.tokenizer.encode(reply) if isinstance(reply, str) else reply
        message = Message(role="assistant", content="ok", calls=(ToolCall(name="look"),) * (index in calls))
        tokens = turn(bare or network.chat.encode(request), ids, **more)
        steps.append(ModelStep(request=request, reply=Reply(message=message, tokens=tokens)))
        messages += (message.but(calls=()), Message(role="user", content=seen[index % len(seen)]))
    score = Score(value=value, parts=parts)
    return Episode(
        id="", candidate="", task=question, seed=0, steps=(*steps, *[DENIAL] * denied), score=score
    )


def varied_groups(network):
    """Groups that differ in every way that some method takes into account."""
    generator, groups = random.Random(0), []
    for question, values in {"hello": [1, 1, 0, 0.3], "Paris": [1, 0, 0, 0.6], "yes": [1, 1, 1, 0.1]}.items():
        episodes = []
        for index, value in enumerate(values):
            replies = [
                generator.choices(range(3, 300), k=generator.randint(1, 5)) for _ in range(1 + index % 2)
            ]
            parts = {"right": float(value >= 1), "fair": generator.random()}
            episodes.append(chat_episode(network, question, replies, value, calls=[index], parts=parts))
        groups.append(GroupWithBaseline(episodes, [*episodes[1:], episodes[0], episodes[-1]]))
    return groups
