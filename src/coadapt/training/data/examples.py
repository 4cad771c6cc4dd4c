"""Reads files of training examples: preference pairs, labelled replies and chats."""

import logging
import re
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

from pydantic import JsonValue

from coadapt.core.chat import Message, Tool
from coadapt.core.errors import BadInput
from coadapt.taskset.chats import is_chat, read_chat, turns_in
from coadapt.taskset.documents import embedded
from coadapt.taskset.layout import column_names, filled
from coadapt.taskset.media_columns import media_columns
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.rows import read_rows
from coadapt.taskset.schemas import read_tools

_NAMES = {
    "chosen": ("chosen", "chosenresponse", "preferred", "accepted", "responsej"),
    "rejected": ("rejected", "rejectedresponse", "dispreferred", "responsek"),
    "prompt": (
        "messages",
        "conversations",
        "conversation",
        "prompt",
        "question",
        "instruction",
        "query",
        "input",
    ),
    "reply": ("completion", "response", "output", "answer"),
    "label": ("label", "ktotag"),
}
_LABELS = dict.fromkeys(("true", "yes", "good", "1", "1.0"), 1.0) | dict.fromkeys(
    ("false", "no", "bad", "0", "0.0"), 0.0
)
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")

Chat = tuple[Message, ...]
RowCells = dict[str, JsonValue]
ExampleKind = Literal["pairs", "labels", "chats"]


class ScoredChat(NamedTuple):
    """A chat whose assistant messages from `start` on earned `value`."""

    chat: Chat
    start: int
    value: float


class Example(NamedTuple):
    """One row of a file. `sides` holds one chat, or a chosen chat and a rejected one."""

    sides: tuple[ScoredChat, ...]
    tools: tuple[Tool, ...]


class Examples(NamedTuple):
    kind: ExampleKind
    rows: list[Example]

    def split(self, seed: int) -> tuple[list[Example], list[Example]]:
        """Split into training and held-out examples. A tenth of the prompts is held out, up to 256."""
        prompts = [next(m.content for m in row.sides[0].chat if m.role == "user") for row in self.rows]
        distinct = list(dict.fromkeys(prompts))
        held = set(Random(seed).sample(distinct, min(len(distinct) // 10, 256)))
        both = list(zip(self.rows, prompts, strict=True))
        return [row for row, p in both if p not in held], [row for row, p in both if p in held]


def read_examples(path: Path) -> Examples | None:
    """Read examples from a file in any format that tasks may have. Return None if it holds no examples."""
    rows = read_rows(path, [name for names in _NAMES.values() for name in names])
    # Columns come from all rows, so an incomplete first row gets an error and does not change the kind.
    columns: RowCells = dict.fromkeys(plain_name(name) for row in rows for name in row.cells)
    kind = _kind(columns | _cells(rows[0]), rows[0].where)
    if kind is None:
        return None
    if media := media_columns({name: filled(name, rows) for name in column_names(rows)}, path, True):
        raise BadInput(f"{path}: {media[0]!r} holds images or files, and `train` reads only text. Remove it.")
    examples = [_example(kind, _cells(row), row.where) for row in rows]
    differing = [one for one in examples if kind != "pairs" or one.sides[0].chat != one.sides[1].chat]
    if not differing:
        raise BadInput(
            f"{path}: in every row the chosen reply is the same as the rejected one. Mend the file."
        )
    if same := len(examples) - len(differing):
        logging.getLogger(__name__).warning(f"{path}: {same} pairs of equal replies were left out.")
    return Examples(kind, differing)


def _cells(row: Row) -> RowCells:
    """The row's values by normalised column name. An empty value becomes None, and its column is kept."""
    texts = {k: v.replace("\r\n", "\n").strip() or None for k, v in row.cells.items() if isinstance(v, str)}
    return {plain_name(name): cell for name, cell in (row.cells | texts).items()}


def _find(cells: RowCells, role: str) -> JsonValue:
    return next((cells[name] for name in _NAMES[role] if cells.get(name) not in (None, [])), None)


def _kind(cells: RowCells, where: str) -> ExampleKind | None:
    if all(cells.keys() & _NAMES[role] for role in ("chosen", "rejected")):
        return "pairs"
    logged = _as_chat(_find(cells, "prompt"), where)
    is_answered = bool(logged and logged[-1].role == "assistant")
    if str(_find(cells, "label")).lower() in _LABELS and (is_answered or cells.keys() & _NAMES["reply"]):
        return "labels"
    return "chats" if is_answered else None


def _example(kind: ExampleKind, cells: RowCells, where: str) -> Example:
    tools = read_tools(cells.get("tools"), where)
    if kind == "pairs":
        chosen, rejected = (_chat(cells, role, where) for role in ("chosen", "rejected"))
        differ = (index for index, (a, b) in enumerate(zip(chosen, rejected, strict=False)) if a != b)
        start = next(differ, min(len(chosen), len(rejected)))
        if (
            chosen != rejected
            and [m.role for side in (chosen, rejected) for m in side[start:][:1]] != ["assistant"] * 2
        ):
            raise BadInput(
                f"{where}: the two chats must first differ in a reply, and each have one. Mend the row."
            )
        return Example((ScoredChat(chosen, start, 1.0), ScoredChat(rejected, start, 0.0)), tools)
    chat = _chat(cells, "reply", where)
    if kind == "chats":
        return Example((ScoredChat(chat, 0, 1.0),), tools)
    if (label := str(_find(cells, "label")).lower()) not in _LABELS:
        raise BadInput(f"{where}: the label is {_find(cells, 'label')!r}. Write true or false.")
    asked = max(index for index, message in enumerate(chat) if message.role == "user")
    return Example((ScoredChat(chat, asked + 1, _LABELS[label]),), tools)


def _chat(cells: RowCells, role: str, where: str) -> Chat:
    """The row's prompt followed by the reply in this column, unless that holds a whole chat itself."""
    reply = _find(cells, role)
    chat = _as_chat(reply, where)
    if not chat:
        prompt = _find(cells, "prompt")
        if prompt is None:
            raise BadInput(f"{where}: there is no prompt. Give one in a column named `prompt`.")
        more = cells.get("input") if prompt == cells.get("instruction") else None
        asked = Message(
            role="user", content="\n\n".join(str(text) for text in (prompt, more) if text is not None)
        )
        chat = (*(_as_chat(prompt, where) or [asked]), *_replies(reply, where))
    if chat[-1].role != "assistant" or not (chat[-1].content or chat[-1].calls):
        raise BadInput(
            f"{where}: the {role.removesuffix('reply') or 'last'} reply is missing. Add it or remove the row."
        )
    system = cells.get("system")
    return (
        (Message(role="system", content=str(system)), *chat) if system and chat[0].role != "system" else chat
    )


def _as_chat(cell: JsonValue, where: str) -> Chat:
    """Read a list of messages or `Human: ... Assistant: ...` text. It is empty unless the user speaks."""
    if isinstance(cell, str) and cell.startswith("Human:"):
        _, *pieces = _SPEAKER.split(cell)
        cell = [
            {"from": who, "value": text.strip()}
            for who, text in zip(pieces[::2], pieces[1::2], strict=True)
            if text.strip()
        ]
    if not (isinstance(embedded(cell, where), list) and (turns := turns_in(cell, where))):
        return ()
    if _is_reply(turns):
        return ()
    chat = read_chat(turns, where)
    if chat.media or any(message.media for message in (*chat.context, *chat.reply)):
        raise BadInput(f"{where}: the chat has images or files, and `train` reads only text. Remove the row.")
    return (*chat.context, Message(role="user", content=chat.input), *chat.reply)


def _is_reply(turns: list[JsonValue]) -> bool:
    speakers = [str(t.get("role") or t.get("from")).lower() if isinstance(t, dict) else "user" for t in turns]
    return not {"user", "human"} & set(speakers)


def _replies(cell: JsonValue, where: str) -> Chat:
    found = embedded(cell, where)
    turns: list[JsonValue] = found if isinstance(found, list) else [found]
    if is_chat(turns):
        return read_chat([{"role": "user", "content": ""}, *turns], where).reply
    if isinstance(cell, dict | list):
        raise BadInput(f"{where}: a reply is text, or messages with a `role` and `content`. Mend it.")
    return () if cell is None else (Message(role="assistant", content=str(cell)),)
