"""Join each next number to the total by + - or *, to end on the target. As a script, this writes tasks."""

import json
import operator
import random
from collections.abc import Iterator
from functools import reduce
from typing import Any

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class Chain:
    def reset(self, setup: Any) -> str:
        self.target, (self.total, *self.numbers) = setup["target"], setup["numbers"]
        return self._state()

    def step(self, action: str) -> tuple[str, float, bool]:
        if action not in (moves := self._moves()):
            return "That is no move.", 0, True
        self.total, self.numbers = moves[action], self.numbers[1:]
        return (
            (self._state(), 0, False) if self.numbers else ("Done.", float(self.total == self.target), True)
        )

    def _moves(self) -> dict[str, int]:
        results = {sign: apply(self.total, self.numbers[0]) for sign, apply in OPERATIONS.items()}
        return {f"{self.total}{sign}{self.numbers[0]}={result}": result for sign, result in results.items()}

    def _state(self) -> str:
        return f"Target {self.target}. Then {self.numbers[1:]}. Moves: {' '.join(self._moves())}"


def puzzles(length: int, count: int, seed: int) -> Iterator[dict[str, Any]]:
    dice, seen = random.Random(seed), set()
    while len(seen) < count:
        numbers = dice.sample(range(2, 10), length)
        target = reduce(lambda a, b: dice.choice([*OPERATIONS.values()])(a, b), numbers)
        if (key := (target, *numbers)) not in seen:
            seen.add(key)
            yield {"setup": {"target": target, "numbers": numbers}}


if __name__ == "__main__":
    for puzzle in puzzles(3, 200, seed=0):
        print(json.dumps(puzzle))
