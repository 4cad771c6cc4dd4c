"""Both earn 3 if they share, and 1 if they keep. One who keeps while the other shares earns 5, against 0."""

import json
from typing import Any

ROUNDS = 5
PAYOFFS = {("share", "share"): 3, ("share", "keep"): 0, ("keep", "share"): 5, ("keep", "keep"): 1}
PARTNERS = {"ann": "bob", "bob": "ann"}


class Dilemma:
    def reset(self, setup: Any) -> str:
        self.left = ROUNDS
        return "Begin."

    def step(self, action: str) -> tuple[dict[str, str], dict[str, int], bool]:
        moves = {role: "share" if said == "share" else "keep" for role, said in json.loads(action).items()}
        self.left -= 1
        seen = {role: f"Partner: {moves[other]}" for role, other in PARTNERS.items()}
        return (
            seen,
            {role: PAYOFFS[moves[role], moves[other]] for role, other in PARTNERS.items()},
            not self.left,
        )
