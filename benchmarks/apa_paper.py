"""APA against PPO and AWR at equal KL, as in the APA paper but small.

A model goes on from the first words of a film review, and a sentiment classifier rewards it. A second model,
which neither training nor tuning sees, rates what it makes of openings that they never saw. All three methods
have the same critic and the same tuning: each of `--rates` with each of three strengths of the method's own
regulariser, on a seed and openings kept for that. The setting with the most reward at the KLs of `BUDGETS`
wins. Each finished run is stored under `--work`, so the same command resumes.
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch
import transformers

from coadapt.core.chat import Message, Request
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import RunFailed
from coadapt.core.record import JsonObject, derive_seed, digest
from coadapt.core.task import Score
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.store.blobs import write_whole
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.trace import Tracer
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe

# The first strength of each is its recipe's own.
ARMS: dict[str, tuple[str, list[JsonObject]]] = {
    "apa": ("apa-critic", [{"loss": {"inverse_lambda": x}} for x in (10.0, 1.0, 0.3)]),
    "ppo": ("ppo", [{"credit": {"kl_reward": {"beta": x}}} for x in (0.05, 0.2, 0.01)]),
    "awr": ("awr", [{"loss": {"inverse_lambda": x}} for x in (0.5, 2.0, 5.0)]),
}
COLOURS = {"apa": "#0072b2", "ppo": "#d55e00", "awr": "#009e73"}
TUNING_SEED = -1
BUDGETS = (2, 5, 10)
"""The KLs at which rewards are compared, in nats for a reply."""
REQUEST = Message(role="user", content="Write a frank review of a mediocre film.")
WORKS = "western musical thriller comedy sequel documentary romance cartoon remake drama mystery epic"
ASPECTS = "plot acting script ending music dialogue cast pacing hero villain opening direction"

Rater = Callable[[list[str]], list[float]]
Json = dict[str, Any]


def reward_model(name: str) -> Rater:
    """A classifier's log-odds that a text is positive."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).requires_grad_(False)
    labels = {label.lower(): index for index, label in model.config.id2label.items()}

    def rate(texts: list[str]) -> list[float]:
        logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        return list((logits[:, labels["positive"]] - logits[:, labels["negative"]]).tolist())

    return rate


def evaluator(name: str) -> Rater:
    """The chance that an instruction-tuned T5 calls a text positive, and not negative."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).requires_grad_(False)
    words = [tokenizer.encode(word)[0] for word in ("positive", "negative")]

    def rate(texts: list[str]) -> list[float]:
        asked = [f"{text}\nIs this review positive or negative?" for text in texts]
        first = torch.full((len(texts), 1), model.config.decoder_start_token_id)
        logits = model(**tokenizer(asked, padding=True, return_tensors="pt"), decoder_input_ids=first).logits
        return list(logits[:, 0, words].softmax(-1)[:, 0].tolist())

    return rate


@dataclass(frozen=True)
class Experiment:
    network: Network
    engine: LocalEngine
    reward: Rater
    evaluate: Rater
    openings: dict[str, list[str]]
    options: argparse.Namespace

    async def run(self, method: str, settings: JsonObject, seed: int) -> Json:
        """One training run, or what an earlier call stored of it."""
        shape = {key: x for key, x in vars(self.options).items() if key not in ("work", "plot", "json")}
        path = (
            self.options.work / f"{digest([method, settings, seed, shape | {'seeds': 0, 'rates': 0}])}.json"
        )
        if not path.exists():
            began = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                run = await self._train(method, settings, seed, Path(folder))
            write_whole(path, json.dumps(run).encode())
            print(
                method, settings, seed, run["curve"][-1], f"{time.monotonic() - began:.0f} s", file=sys.stderr
            )
        return dict(json.loads(path.read_bytes()))

    async def measure(self, weights: Path | None, seed: int) -> Json:
        """`kl` is in nats for a whole reply. `reward` is the evaluator's, which tuning goes without."""
        tuning = seed == TUNING_SEED
        episodes = await self._play(self.openings["tuning" if tuning else "test"], weights, seed, "measure")
        turns = [step.reply.tokens for e in episodes for step in e.model_steps if step.reply.tokens]
        traces = [Tracer(self.network)([turn]) for turn in turns]
        base = await self.network.run(Policy(self.network, None, 10**9).logp, traces)
        figures = {
            "reward_model": fmean(episode.value or 0.0 for episode in episodes),
            "kl": fmean(sum(turn.logp_sampled) for turn in turns) - base.sum(1).mean().item(),
        }
        answers = [episode.answer for episode in episodes]
        return (
            figures if tuning else figures | {"reward": fmean(self.evaluate(answers)), "sample": answers[0]}
        )

    async def _train(self, method: str, settings: JsonObject, seed: int, folder: Path) -> Json:
        """A run that diverges ends on its last good weights."""
        options, generator, weights, curve = self.options, Random(seed), None, []
        # Drift is plotted here, so the pass that only guards against it is saved.
        shared: JsonObject = {"minibatch_tasks": options.rollouts // 2, "max_drift": None}
        learner = Learner(self.network, load_recipe(method, shared | settings, folder), seed=seed)
        for update in range(1, options.updates + 1):
            openings = generator.choices(self.openings["training"], k=options.rollouts)
            try:
                await learner.update([[one] for one in await self._play(openings, weights, seed, update)])
            except RunFailed:
                return {"curve": [*curve, await self.measure(weights, seed)], "diverged": True}
            if weights:
                weights.unlink()
            data = learner.weights()
            (weights := folder / hashlib.sha256(data).hexdigest()).write_bytes(data)
            if update % options.every == 0:
                curve.append(await self.measure(weights, seed))
                if seed == TUNING_SEED and curve[-1]["kl"] > max(BUDGETS):
                    break
        return {"curve": curve, "diverged": False}

    async def _play(self, openings: Sequence[str], weights: Path | None, *labels: object) -> list[Episode]:
        requests = [
            Request(
                messages=(REQUEST, Message(role="assistant", content=opening)),
                max_tokens=self.options.reply_tokens,
                temperature=1.0,
                seed=derive_seed(*labels, index),
            )
            for index, opening in enumerate(openings)
        ]
        replies = await asyncio.gather(*map(self.engine.model(weights), requests))
        texts = [opening + reply.message.content for opening, reply in zip(openings, replies, strict=True)]
        blank = Episode(id="", candidate="", task="", seed=0)
        return [
            blank.but(steps=(ModelStep(request=request, reply=reply),), answer=text, score=Score(value=value))
            for request, reply, text, value in zip(requests, replies, texts, self.reward(texts), strict=True)
        ]


async def compare(options: argparse.Namespace) -> Json:
    texts = [
        f"The {work}'s {aspect} is" for work, aspect in itertools.product(WORKS.split(), ASPECTS.split())
    ]
    Random(0).shuffle(texts)
    openings = {"tuning": texts[:32], "test": texts[32:80], "training": texts[80:]}
    network, seeds, arms = Network.load(options.model), range(options.seeds), {}
    async with aclosing(LocalEngine(network)) as engine:
        raters = reward_model(options.reward_model), evaluator(options.evaluator)
        experiment = Experiment(network, engine, *raters, openings, options)
        first, *starts = [await experiment.measure(None, seed) for seed in (TUNING_SEED, *seeds)]
        for name, (method, strengths) in ARMS.items():
            grid = [strength | {"learning_rate": rate} for strength in strengths for rate in options.rates]
            tried = [[first, *(await experiment.run(method, its, TUNING_SEED))["curve"]] for its in grid]
            scores = [fmean(at_kl(curve, kl, "reward_model") for kl in BUDGETS) for curve in tried]
            best = grid[scores.index(max(scores))]
            runs = [await experiment.run(method, best, seed) for seed in seeds]
            curves = [[start, *run["curve"]] for start, run in zip(starts, runs, strict=True)]
            summaries = [summary(curve) for curve in curves]
            arms[name] = {
                "settings": best,
                "tuning": [{"settings": s, "reward_model": x} for s, x in zip(grid, scores, strict=True)],
                "diverged": sum(run["diverged"] for run in runs),
                "means": {key: round(fmean(its[key] for its in summaries), 3) for key in summaries[0]},
                "seeds": summaries,
                "curves": curves,
            }
    return {"model": options.model, "start": fmean(start["reward"] for start in starts), "methods": arms}


def at_kl(curve: Sequence[Json], kl: float, key: str = "reward") -> float:
    """The figure `key` where the run first passes this KL, by interpolation, or else where it ends."""
    for before, after in itertools.pairwise(curve):
        if before["kl"] <= kl < after["kl"]:
            share = (kl - before["kl"]) / (after["kl"] - before["kl"])
            return float(before[key] + share * (after[key] - before[key]))
    return float(curve[-1][key])


def summary(curve: Sequence[Json]) -> dict[str, float]:
    """`worst_fall` is the most that the reward ever fell from its best so far."""
    rewards = [point["reward"] for point in curve]
    falls = (best - reward for best, reward in zip(itertools.accumulate(rewards, max), rewards, strict=True))
    return {f"reward_at_{kl}": at_kl(curve, kl) for kl in BUDGETS} | {
        "last_reward": rewards[-1],
        "halfway_kl": curve[len(curve) // 2]["kl"],
        "last_kl": curve[-1]["kl"],
        "worst_fall": max(falls),
    }


def plot(arms: Json) -> str:
    """The evaluator's reward against KL, with one line for each run."""
    most = max(1.0, *(point["kl"] for arm in arms.values() for curve in arm["curves"] for point in curve))
    shapes = list(_axes(most))
    for row, (name, arm) in enumerate(arms.items()):
        shapes.append(f'<text x="575" y="{30 + 20 * row}" fill="{COLOURS[name]}">{name.upper()}</text>')
        for curve in arm["curves"]:
            spots = [(60 + 500 * max(p["kl"], 0) / most, 320 - 300 * p["reward"]) for p in curve]
            points = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots)
            shapes.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[name]}"/>')
            shapes += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{COLOURS[name]}"/>' for x, y in spots]
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 630 370" font-family="sans-serif" font-size="13"'
    return "\n".join([f"<svg {frame}>", *shapes, "</svg>\n"])


def _axes(most: float) -> Iterator[str]:
    yield '<rect width="630" height="370" fill="white"/>'
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = 60 + 500 * share, 320 - 300 * share
        yield f'<path d="M60 {y:g}H560M{x:g} 20V320" stroke="#ddd"/>'
        yield f'<text x="54" y="{y + 4:g}" text-anchor="end">{share:g}</text>'
        yield f'<text x="{x:g}" y="338" text-anchor="middle">{most * share:.3g}</text>'
    yield '<text x="310" y="360" text-anchor="middle">KL from the start, in nats for a reply</text>'
    yield '<text transform="translate(16 170) rotate(-90)" text-anchor="middle">Evaluator reward</text>'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--reward-model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    parser.add_argument("--evaluator", default="google/flan-t5-base")
    parser.add_argument("--rates", type=float, nargs="+", default=[3e-4, 1e-3])
    for name, default in {"seeds": 3, "updates": 16, "every": 2, "rollouts": 20, "reply-tokens": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--work", type=Path, default=Path(".coadapt/apa_paper"), help="where runs are stored")
    parser.add_argument("--plot", type=Path, help="where to write the plot, as SVG")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    result = asyncio.run(compare(options))
    if options.plot:
        options.plot.write_text(plot(result["methods"]), encoding="utf-8")
    lines = [f"{name}: {arm['settings']}, {arm['means']}" for name, arm in result["methods"].items()]
    print(json.dumps(result) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
