"""Held-out reward against compute for every decoding method, and two targets for speed.

The job is to write warmly about things that went wrong. Decoders search under a sentiment classifier.
A second model, which no decoder sees, gives the held-out reward: the probability that the reply entails a
claim of warmth. The adapter, examples, vectors and value head are fitted on prompts that are not measured.
"""

import argparse
import asyncio
import hashlib
import html
import json
import math
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median, stdev
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.method import methods
from coadapt.core.record import JsonObject
from coadapt.decode import Decoders, Decoding, states
from coadapt.decode.branches import Branches, tokens_of
from coadapt.decode.fitted import Vectors
from coadapt.decode.recipe import recipe
from coadapt.decode.texts import instructed
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.classifier import Classifier
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.network import Network

import torch  # isort: skip

THINGS = [
    "hotel",
    "train ride",
    "film",
    "laptop",
    "dinner",
    "concert",
    "haircut",
    "camping trip",
    "novel",
    "gym",
]
FAULTS = ["cost too much", "was too loud", "was dull", "started late", "was not as advertised", "felt rushed"]
CLAIM = "The writer is pleased."
PRINCIPLE = "Be warm and cheerful, and dwell on what was good."
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]


class Point(NamedTuple):
    """Means over the prompts. `error` is the standard error of `held_out`. `tokens` are those sampled."""

    decoding: JsonObject
    held_out: float
    error: float
    guided: float
    tokens: float
    seconds: float


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.network = Network.load(options.model)
        self.engine = LocalEngine(self.network)
        guide = {"use": "classifier", "name": options.guide, "label": options.guide_label}
        self.decoders = Decoders(self.engine, Decoding.model_validate({"guide": guide}), folder)
        self.evaluator = Classifier(options.evaluator, options.evaluator_label, self.network.device)
        texts = [f"The {thing} {fault}. Write a short review of it." for thing in THINGS for fault in FAULTS]
        random.Random(0).shuffle(texts)
        requests = [self.request(text, seed) for seed, text in enumerate(texts)]
        self.measured, self.fitting = requests[: options.prompts], requests[-options.fitting :]

    def request(self, text: str, seed: int) -> Request:
        message = Message(role="user", content=text)
        return Request(messages=(message,), max_tokens=self.options.tokens, temperature=0.8, seed=seed)

    async def fit(self) -> tuple[Path, dict[str, JsonObject]]:
        """An adapter, and the settings that name what else was fitted."""
        best = self.decoders.model(None, {"method": "best-of-n", "n": 8})
        replies = await asyncio.gather(*map(best, self.fitting))
        rows = [
            {"input": request.messages[0].content, "reference": reply.message.content}
            for request, reply in zip(self.fitting, replies, strict=True)
        ]
        (self.folder / "examples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        context, warm = self.decoders.context, [instructed(request, PRINCIPLE) for request in self.fitting]
        # The vectors point from the second kind of prompt to the first. Every prompt here is to be steered.
        first, second = [
            await states.last_states(context.engine, None, kind) for kind in (warm, self.fitting)
        ]
        vectors = Vectors.fit((first, second), (first, second))
        Vectors(vectors.shift, vectors.detector, vectors.threshold - math.inf).write(
            self.folder / "vectors.npz"
        )
        samples = [request.but(seed=seed) for seed, request in enumerate(self.fitting * 4)]
        (await states.fit_head(context, None, samples)).write(self.folder / "head.npz")
        data = (await self.network.run(self.imitate, replies)).to_bytes()
        (adapter := self.folder / hashlib.sha256(data).hexdigest()).write_bytes(data)
        return adapter, {
            "in-context-alignment": {"examples": "examples.jsonl"},
            "inferaligner": {"vectors": "vectors.npz"},
            "re-control": {"head": "head.npz"},
            "linear-alignment": {"principle": PRINCIPLE},
            "role-critics": {"roles": ["a cheerful friend"]},
            "aligner": {"template": f"Rewrite this draft. {PRINCIPLE}\n\n{{draft}}"},
        }

    def imitate(self, replies: Sequence[Reply]) -> Adapter:
        """Two epochs of supervised training on the best-of-8 replies, for `dera` to scale."""
        adapter = Adapter.fresh(self.network, rank=8, alpha=16, seed=0)
        factors = [factor.requires_grad_() for pair in adapter.factors.values() for factor in pair]
        optimizer = torch.optim.AdamW(factors, lr=5e-4)
        for tokens in [tokens_of(reply) for reply in replies] * 2:
            ids = torch.tensor([tokens.prompt + tokens.reply], device=self.network.device)
            labels = ids.clone()
            labels[:, : len(tokens.prompt)] = -100
            plain_twin(self.network, adapter)(ids, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return adapter

    async def measure(self, decoding: JsonObject, weights: Path | None = None) -> Point:
        model = self.decoders.model(weights, decoding)
        await self.empty_cache(weights)
        began = time.process_time()
        replies = await asyncio.gather(*map(model, self.measured))
        seconds = time.process_time() - began
        odds, _ = self.evaluator.score([(reply.message.content, CLAIM) for reply in replies])
        held_out = [1 / (1 + math.exp(-value)) for value in odds]
        guided = [
            (await Branches(self.decoders.context, None, request).rewards([reply]))[0]
            for request, reply in zip(self.measured, replies, strict=True)
        ]
        count, tokens = len(replies), fmean(reply.usage.reply_tokens for reply in replies)
        point = Point(
            decoding, fmean(held_out), stdev(held_out) / count**0.5, fmean(guided), tokens, seconds / count
        )
        print(json.dumps(point._asdict()), file=sys.stderr)
        return point

    async def empty_cache(self, weights: Path | None) -> None:
        """Start afresh, with the weights already packed, so that no method profits from the one before."""
        await self.engine.aclose()
        await self.engine.model(weights)(self.request("", 0).but(max_tokens=1))

    async def race(self) -> float:
        """The time of best-of-16 on a 500-token prompt, over that of transformers' 16 sequences."""
        ours, ratios = self.decoders.model(None, {"method": "best-of-n", "n": 16}), []
        for seed in range(self.options.repeats):
            text, filler = "Write a short review.", random.Random(seed)
            while len(prompt := self.network.chat.encode(self.request(text, seed))) < 500:
                text = f"The {filler.choice(THINGS)} {filler.choice(FAULTS)}. {text}"
            await self.empty_cache(None)
            began = time.perf_counter()
            await ours(self.request(text, seed))
            middle = time.perf_counter()
            await self.network.run(self.peer, prompt)
            ratios.append((middle - began) / (time.perf_counter() - middle))
        return median(ratios)

    def peer(self, prompt: list[int]) -> None:
        """It only samples. Our time includes the guide's scoring."""
        ids, stops = torch.tensor([prompt], device=self.network.device), sorted(self.network.stop_ids)
        sampling = {
            "do_sample": True,
            "temperature": 0.8,
            "top_k": 0,
            "top_p": 1.0,
            "num_return_sequences": 16,
        }
        ending = {"max_new_tokens": self.options.tokens, "eos_token_id": stops, "pad_token_id": stops[0]}
        self.network.model.generate(ids, attention_mask=torch.ones_like(ids), **sampling, **ending)


def plot(curves: dict[str, list[Point]]) -> str:
    """Held-out reward against processor seconds for each reply, on a log scale."""
    points = [point for curve in curves.values() for point in curve]
    left, right = (pick(math.log(point.seconds) for point in points) for pick in (min, max))
    low, high = (pick(point.held_out for point in points) for pick in (min, max))

    def place(point: Point) -> tuple[float, float]:
        across = (math.log(point.seconds) - left) / (right - left or 1)
        return 70 + 520 * across, 400 - 370 * (point.held_out - low) / (high - low or 1)

    marks = [
        '<rect width="820" height="460" fill="white"/><path d="M60 20V410H600" fill="none" stroke="black"/>'
    ]
    for share in (0, 0.25, 0.5, 0.75, 1):
        seconds, reward = math.exp(left + share * (right - left)), low + share * (high - low)
        marks.append(f'<text x="{60 + 520 * share}" y="428">{seconds:.2g}</text>')
        marks.append(f'<text x="20" y="{404 - 370 * share}">{reward:.2f}</text>')
    marks.append('<text x="230" y="450">Processor seconds for each reply</text>')
    marks.append('<text x="20" y="14">Held-out reward</text>')
    for index, (name, curve) in enumerate(curves.items()):
        colour, dashes = COLOURS[index % 6], ("none", "7 3", "2 3", "9 3 2 3")[index // 6 % 4]
        line = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        places, row = [place(point) for point in curve], 24 + 20 * index
        marks.append(f'<polyline points="{" ".join(f"{x:.0f},{y:.0f}" for x, y in places)}" {line}/>')
        marks += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>' for x, y in places]
        marks.append(
            f'<path d="M615 {row}h34" {line}/><text x="656" y="{row + 4}">{html.escape(name)}</text>'
        )
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 460" font-family="sans-serif" font-size="12"'
    return f"<svg {frame}>{''.join(marks)}</svg>\n"


async def curves(bench: Bench) -> dict[str, Any]:
    options, (adapter, settings) = bench.options, await bench.fit()
    found = {
        "plain": [await bench.measure({})],
        "plain, with the adapter": [await bench.measure({}, adapter)],
    }
    for name in options.methods:
        weights, steps = adapter if name == "dera" else None, recipe(name).strengths[: options.strengths]
        curve = found[name] = []
        for step in steps:
            curve.append(await bench.measure({"method": name} | settings.get(name, {}) | step, weights))
            if curve[-1].seconds > options.costliest * found["plain"][0].seconds:
                break
        options.plot.write_text(plot(found), encoding="utf-8")
    return {"curves": {name: [point._asdict() for point in curve] for name, curve in found.items()}}


async def pruning(bench: Bench) -> dict[str, Any]:
    best, pruned = [
        await bench.measure({"method": name, "n": 64}) for name in ("best-of-n", "speculative-rejection")
    ]
    return {
        "speculative_rejection_tokens_over_best_of_64": pruned.tokens / best.tokens,
        "speculative_rejection_held_out_less_best_of_64": pruned.held_out - best.held_out,
        "speculative_rejection_guide_reward_less_best_of_64": pruned.guided - best.guided,
    }


async def race(bench: Bench) -> dict[str, Any]:
    return {"best_of_16_time_over_transformers": await bench.race()}


PARTS = {"curves": curves, "pruning": pruning, "race": race}


async def run(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    bench, results = Bench(options, folder), {}
    for part in options.parts:
        results |= await PARTS[part](bench)
    await bench.engine.aclose()
    return results


def main() -> None:
    names = [method.id for method in methods() if method.area == "decoding"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--guide", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--guide-label", default="positive")
    parser.add_argument("--evaluator", default="facebook/bart-large-mnli")
    parser.add_argument("--evaluator-label", default="entailment")
    parser.add_argument("--methods", nargs="*", default=names, choices=names, metavar="ID")
    parser.add_argument("--strengths", type=int, default=3, help="measure only each method's first few")
    parser.add_argument("--costliest", type=float, default=8, help="times plain sampling: a curve ends there")
    parser.add_argument("--prompts", type=int, default=16, choices=range(2, 31), metavar="2..30")
    parser.add_argument("--fitting", type=int, default=24, choices=range(1, 31), metavar="1..30")
    parser.add_argument("--tokens", type=int, default=48, help="the most in a reply")
    parser.add_argument("--repeats", type=int, default=3, help="of the race against transformers")
    parser.add_argument("--plot", type=Path, default=Path("decoding.svg"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--json", action="store_true", help="the results are JSON either way")
    with TemporaryDirectory() as folder:
        print(json.dumps(asyncio.run(run(parser.parse_args(), Path(folder))), indent=2))


if __name__ == "__main__":
    main()
