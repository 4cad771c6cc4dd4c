"""Teaches a small model to turn a larger one's drafts into the name of a queue. The larger is not trained."""

from pathlib import Path

import coadapt

SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
TASKS = Path(__file__).parents[1] / "openai-sdk" / "tasks.csv"

if __name__ == "__main__":
    decoding = coadapt.fit_guide(
        "aligner",
        TASKS,
        model=LARGE,
        companion=SMALL,
        to="corrector",
        settings={"epochs": 8},
        reply_tokens=24,
    )
    for table in (None, decoding):
        print(
            coadapt.generate("Someone took my card on the bus.", LARGE, table, max_tokens=24).message.content
        )
