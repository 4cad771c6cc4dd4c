"""A whole GRPO step, from sampling to the optimiser, against TRL's GRPOTrainer.

Each side lives in its own process, and they take steps in turn. Both have the same model, prompts and
LoRA rank 16, and sample at the same temperature. TRL multiplies in bfloat16 where the processor can, and
coadapt as it does by default. `--float32` holds both to that. Peak memory is the most that a process has
held so far, outside any accelerator.
"""

import argparse
import json
import os
import random
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

from stepping.job import Figures, Setup, Step, rounded
from stepping.turns import take_turns

SAMPLES, NEW_TOKENS = 8, 48
TURNS = {"shared": 1, "unshared": 1, "tools": 4}

TOOLS = [
    "find_order(order_id: int): the status, items and total of an order",
    "refund(order_id: int, amount: float): pay money back to the customer",
    "change_address(order_id: int, address: str): send an order elsewhere",
    "cancel_order(order_id: int, reason: str): stop an order before it ships",
]
INSTRUCTIONS = """You work at the support desk of a shop that sells furniture.
Reply with one call to one of these tools, and nothing else. Here are two examples.

Customer: Where is my order 4417?
find_order(order_id=4417)
Customer: The lamp in order 982 came broken. I paid 35.50 for it.
refund(order_id=982, amount=35.5)"""
WISHES = [
    "Could you tell me whether it has left your warehouse, and when it should arrive?",
    "One of the chairs has a cracked leg, so I would like 42.90 back for that one.",
    "I have moved since then, so please send it to 18 Mill Lane in Leeds instead.",
    "I have now found the same table cheaper elsewhere, so please do not send it.",
]


def step_of(workload: str, number: int) -> Step:
    """Its prompts have about 265 tokens. They share about 200, or only the template's first few."""
    generator, chats = random.Random(number), []
    for task, wish in enumerate(WISHES):
        first = task if workload == "unshared" else 0
        system = "\n".join([*TOOLS[first:], *TOOLS[:first], "", INSTRUCTIONS])
        request = (
            f"Customer: Order {generator.randrange(1000, 9999)} is the one that I placed with you on the "
            f"{generator.randrange(4, 20)}th of last month, for some furniture for our new kitchen. {wish} "
            "Thank you very much for your help."
        )
        chats.append([{"role": "system", "content": system}, {"role": "user", "content": request}])
    return Step(workload, chats, SAMPLES, NEW_TOKENS, TURNS[workload])


def side(name: str, *job: Any, **settings: Any) -> None:
    """Imported in its own process, so that neither side has the other's libraries or thread settings."""
    import_module(f"stepping.with_{name}").take_steps(*job, **settings)


def summary(steps: Sequence[dict[str, Figures]]) -> dict[str, Any]:
    sides = {
        name: rounded({key: median(step[name][key] for step in steps) for key in figures})
        for name, figures in steps[0].items()
    }
    return {
        "ratio": round(median(step["trl"]["seconds"] / step["coadapt"]["seconds"] for step in steps), 2),
        "memory_ratio": round(steps[-1]["trl"]["peak_gb"] / steps[-1]["coadapt"]["peak_gb"], 2),
        "steps": len(steps),
        **sides,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=Setup().model)
    parser.add_argument("--workloads", nargs="+", choices=TURNS, default=list(TURNS))
    parser.add_argument(
        "--repeats", type=int, default=3, help="steps of the first workload; the others take one"
    )
    parser.add_argument("--trl-micro-batch", type=int, default=2, choices=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    first, *others = dict.fromkeys(arguments.workloads)
    steps = [step_of(workload, n) for n, workload in enumerate([first] * (1 + arguments.repeats) + others)]
    setup = Setup(arguments.model, arguments.device, arguments.float32)
    sides = {
        "coadapt": partial(side, "coadapt"),
        "trl": partial(side, "trl", micro_batch=arguments.trl_micro_batch),
    }
    _warm_up, *timed = zip(steps, take_turns(setup, steps, sides), strict=True)
    results = {
        name: summary([pair for step, pair in timed if step.name == name]) for name in (first, *others)
    }
    if arguments.json:
        print(json.dumps({"ratio": results[first]["ratio"], "model": arguments.model, "workloads": results}))
        return
    for name, result in results.items():
        mine, theirs = (f"{result[who]['seconds']:.1f} s in {result[who]['peak_gb']:.1f} GB" for who in sides)
        print(f"{name}: {result['ratio']:.1f} times as fast. coadapt {mine}, TRL {theirs}")


if __name__ == "__main__":
    main()
