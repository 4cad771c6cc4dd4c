"""Which column of a task file is which."""

from collections.abc import Sequence
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.record import Record
from coadapt.taskset.row import plain_name


class Columns(Record):
    """The `[columns]` table of a project file. A column that is left out is guessed; `""` means none."""

    input: str | tuple[str, ...] | None = None
    """Text or a chat. Several columns are joined, with an empty line between them."""
    reference: str | None = None
    id: str | None = None
    system: str | None = None
    tools: str | None = None
    setup: str | None = None
    group: str | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input,) if isinstance(self.input, str) else self.input or ()

    @property
    def names(self) -> list[str]:
        """Every column that is named here."""
        others = (self.reference, self.id, self.system, self.tools, self.setup, self.group)
        return [name for name in (*self.inputs, *others) if name]


# For each field, ranks of usual names. A later rank counts only if no column has a name in an earlier one.
_USUAL = {
    "input": (
        "input inputs question prompt instruction query problem messages conversations conversation "
        "user_input input_text user_message user_query question_text",
        "text task request message utterance sentence user q questions prompts",
        "content body review ticket description",
    ),
    "reference": (
        "reference references expected expected_output expected_answer expected_response expected_result "
        "ground_truth gold gold_answer gold_label correct_answer reference_answer final_answer answer_key "
        "ideal answer answers target label expected_calls",
        "output outputs completion response result labels targets tool_calls calls",
        "solution category intent class sentiment assistant reply a",
    ),
    "id": ("id", "task_id question_id example_id uid uuid qid"),
    "system": ("system system_prompt",),
    "tools": ("tools functions function",),
    "setup": ("setup",),
    "group": ("group group_id",),
}
USUAL_NAMES = frozenset(name for ranks in _USUAL.values() for rank in ranks for name in rank.split())


def find_column(field: str, given: str | None, present: Sequence[str], path: Path) -> str | None:
    """The column among `present` that holds `field`: the one `given`, or else the one with a usual name."""
    if given == "":
        return None
    if given is not None:
        same = [given] if given in present else [n for n in present if plain_name(n) == plain_name(given)]
        if not same:
            raise BadInput(f"{path} has no column {given!r} for the {field}. {suggest(given, present)}")
        return same[0]
    for rank in _USUAL[field]:
        usual = {plain_name(name) for name in rank.split()}
        found = [name for name in present if plain_name(name) in usual]
        if len(found) > 1:
            candidates = " or ".join(map(repr, found))
            raise BadInput(f"{path}: the {field} could be in {candidates}. {_fix(field, found[0])}")
        if found:
            return found[0]
    return None


def resolve(given: Columns, present: Sequence[str], path: Path) -> Columns:
    """`given` with the guesses filled in, and each name spelled as it is among `present`."""
    named = {plain_name(name) for name in given.names}
    free = [name for name in present if plain_name(name) not in named]
    inputs = [find_column("input", name, present, path) for name in given.inputs] or _guess_inputs(free, path)
    if not any(inputs):
        raise BadInput(
            f"{path}: cannot tell which column is the input. It has {', '.join(map(repr, present[:20]))}. "
            f"Put a header such as `input,reference` above the rows. {_fix('input', present[0][:40])}"
        )
    others = {
        field: find_column(field, name, free if name is None else present, path)
        for field, name in given
        if field != "input"
    }
    return Columns(input=tuple(filter(None, inputs)), **others)


def _guess_inputs(present: Sequence[str], path: Path) -> list[str | None]:
    spelled = {plain_name(name): name for name in present}
    if {"instruction", "input"} <= spelled.keys():  # Alpaca's layout.
        return [spelled["instruction"], spelled["input"]]
    return [find_column("input", None, present, path)]


def _fix(field: str, example: str) -> str:
    return f'Rename a column, or choose in coadapt.toml: under [columns], write {field} = "{example}".'
