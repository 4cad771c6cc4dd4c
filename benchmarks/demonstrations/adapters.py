"""The sum of two skills that were trained apart, against one training on both, and that less one of them."""

from pathlib import Path

import coadapt
from benchmarks.demonstrations.bench import SMALL, Json, main
from benchmarks.demonstrations.skills import FILES, read_skills, write_rows


def compare(work: Path, intents: Path, calls: Path, seed: int) -> Json:
    skills = read_skills(intents, calls, seed)
    rows = {name: skill.chats() for name, skill in skills.items()}
    for name, its in (rows | {"joint": rows["intents"] + rows["calls"]}).items():
        file, size = write_rows(work / f"{name}.jsonl", its), {"tasks_per_update": 8}
        coadapt.train(file, model=SMALL, to=work / name, seed=seed, settings=size)
    coadapt.mix({work / "intents": 1, work / "calls": 1}, to=work / "sum")
    coadapt.mix({work / "joint": 1, work / "intents": -1}, to=work / "joint-less-intents")
    return {
        adapter: {name: skill.score(SMALL, work / adapter) for name, skill in skills.items()}
        for adapter in (*skills, "joint", "sum", "joint-less-intents")
    }


if __name__ == "__main__":
    main(__doc__, compare, **FILES)
