"""coadapt, through its public interface, from the seed harness."""

import json
from pathlib import Path
from typing import Literal

import coadapt
from coadapt import Episode
from comparison.design import PROPOSAL_TOKENS, Cell, Design

_SEARCH = """\
[proposer]
name = {proposer}
max_tokens = {max_tokens}
[search]
# What docs/guides/proposer.md advises for a small proposer.
proposers = ["remedies", {{ use = "revise", form = "prompt" }}]
[budget]
episodes = {episodes}
"""


def evolve(folder: Path, design: Design, only: Literal["harness"] | None) -> Cell:
    """The runs of a task set share one store, so an episode that two need is charged twice but run once."""
    file = folder / "coadapt.toml"
    own = _SEARCH.format(
        proposer=json.dumps(design.proposer), max_tokens=PROPOSAL_TOKENS, episodes=design.rollouts
    )
    file.write_text(file.read_text().partition("[proposer]")[0] + own)
    result = coadapt.evolve(folder, only=only)
    if result.verdict == "invalid":
        raise coadapt.RunFailed(f"The run in {folder} is invalid: {' '.join(result.notes)}")
    rows = [json.loads(line) for line in coadapt.episodes(folder)]
    tested = [
        Episode.model_validate({key: row[key] for key in Episode.model_fields})
        for row in rows
        if row["split"] == "test" and row["candidate"] == result.winner
    ]
    steps = [
        ", ".join(edit.name for edit in born.edits) or born.method for born in coadapt.status(folder).lineage
    ]
    return Cell(
        scores={episode.task: episode.value or 0.0 for episode in tested},
        rollouts=sum(row["split"] != "test" for row in rows),
        chosen="; then ".join(steps) or "The seed harness.",
    )
