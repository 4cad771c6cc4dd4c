"""Countdown as a search: join two of the numbers by one operation, until only the target is left.

Run as a script, it writes the tasks.
"""

import json
import random
import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from coadapt.core.task import Task
from coadapt.training.revisions.searching import Search


class State(NamedTuple):
    """`terms` holds each number that is left, with the expression that made it."""

    target: int
    terms: tuple[tuple[int, str], ...]

    def __str__(self) -> str:
        return " ".join(text if text.isdigit() else f"{text}={value}" for value, text in self.terms)


class Countdown(Search):
    def start(self, task: Task) -> State:
        target, *numbers = re.findall(r"\d+", task.input)
        return State(int(target), tuple((int(number), number) for number in numbers))

    def moves(self, state: State) -> list[State]:
        """The two moves whose results come nearest to the target."""
        return sorted(joined(state), key=lambda after: abs(after.terms[0][0] - state.target))[:2]

    def answer(self, state: State) -> str | None:
        (value, text), *rest = state.terms
        return f"Answer: {text}" if value == state.target and not rest else None


def joined(state: State) -> Iterator[State]:
    for first, second in combinations(range(len(state.terms)), 2):
        (a, left), (b, right) = sorted((state.terms[first], state.terms[second]), reverse=True)
        rest = [term for place, term in enumerate(state.terms) if place not in (first, second)]
        results = {"+": a + b, "-": a - b, "*": a * b} | ({"/": a // b} if b and a % b == 0 else {})
        for sign, value in results.items():
            yield State(state.target, ((value, f"({left}{sign}{right})"), *rest))


def puzzle(generator: random.Random) -> str:
    numbers = sorted(generator.sample(range(1, 13), 3))
    state = State(0, tuple((number, str(number)) for number in numbers))
    while len(state.terms) > 1:
        state = generator.choice(list(joined(state)))
    return f"Make {state.terms[0][0]} from {numbers} with + - * /, using each number once."


if __name__ == "__main__":
    dice = random.Random(0)
    for question in dict.fromkeys(puzzle(dice) for _ in range(400)):
        print(json.dumps({"input": question}))
