"""Task files, their splits, and the scorers."""

from coadapt.taskset.columns import Columns
from coadapt.taskset.reading import read_tasks, text_only
from coadapt.taskset.references import Solution, solution
from coadapt.taskset.scorers import VersionedScorer, guess_scorer, is_own_scorer, open_scorer
from coadapt.taskset.splits import Splits, split_tasks

__all__ = [
    "Columns",
    "Solution",
    "Splits",
    "VersionedScorer",
    "guess_scorer",
    "is_own_scorer",
    "open_scorer",
    "read_tasks",
    "solution",
    "split_tasks",
    "text_only",
]
