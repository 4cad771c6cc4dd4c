"""A 135M companion beside a 360M model that is never trained.

On BFCL it learns to correct the 135M model's calls, and is then given the 360M model's. On Banking77 it
guides the 360M model's tokens, through a router.
"""

from pathlib import Path

import coadapt
from benchmarks.demonstrations.bench import LARGE, SMALL, Json, main
from benchmarks.demonstrations.skills import FILES, read_skills, write_rows


def compare(work: Path, intents: Path, calls: Path, seed: int) -> Json:
    skills, found = read_skills(intents, calls, seed), {}
    for name, method, model in (("calls", "aligner", SMALL), ("intents", "taro", LARGE)):
        skill, to = skills[name], work / method
        file = write_rows(work / f"{name}.jsonl", skill.chats())
        decoding = coadapt.fit_guide(
            method, file, model=model, companion=SMALL, to=to, reply_tokens=skill.reply_tokens, seed=seed
        )
        found[method] = {
            "large": skill.score(LARGE),
            "guided": skill.score(LARGE, decoding=decoding),
            "companion": skill.score(str(to)),
        }
    return found


if __name__ == "__main__":
    main(__doc__, compare, **FILES)
