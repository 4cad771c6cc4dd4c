"""A model of steps is fitted on forks of puzzles with three numbers, and picks the moves with four."""

from pathlib import Path

import coadapt
from benchmarks.demonstrations.bench import SMALL, Json, example, main
from examples.chain.game import puzzles


def rerank(work: Path, seed: int) -> Json:
    easy, hard = list(puzzles(3, 900, seed)), list(puzzles(4, 200, seed))
    steps = coadapt.fork(example("chain", work / "easy", tasks=easy, seed=seed), to=work / "steps.jsonl")
    fitted = coadapt.train(
        work / "steps.jsonl", model=SMALL, to=work / "values", method="easy-to-hard", seed=seed
    )
    decoders: Json = {
        "plain": {},
        "vote": {"method": "majority-vote", "n": 16},
        "steps": {"method": "best-of-n", "n": 8, "temperature": 3.0, "guide": str(work / "values")},
    }
    found: Json = {"labelled": steps, "accuracy": fitted.after}
    for name, decoding in decoders.items():
        project = example("chain", work / name, tasks=easy, seed=seed, decoding=decoding)
        one = coadapt.evaluate(project, tasks=hard)
        found[name] = {"score": one.score, "tokens": one.cost.tokens}
    return found


if __name__ == "__main__":
    main(__doc__, rerank)
