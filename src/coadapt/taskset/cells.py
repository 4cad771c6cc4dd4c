"""Converts a table's cell to text for the agent. Only structures of a known shape are formatted as prose."""

import json

from pydantic import JsonValue

from coadapt.taskset.documents import embedded

_TEXTS = ("text", "content", "page_content", "sentences", "paragraph_text", "passage_text", "contexts")


def as_text(cell: JsonValue) -> str:
    """Text as it is, and anything else as JSON."""
    if cell is None or cell == []:
        return ""
    return cell.strip() if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def input_text(cell: JsonValue) -> str | None:
    """Return text, content parts, numbers or a list of one string as text. Other structures give None."""
    match cell:
        case [str(text)]:
            return text.strip()
        case [{"type": "text"}, *_] if isinstance(cell, list):
            texts = [part.get("text") if isinstance(part, dict) else None for part in cell]
            return "\n".join(map(as_text, texts)) if all(isinstance(text, str) for text in texts) else None
        case list() if not _only_numbers(cell):
            return None
        case dict():
            return None if cell else ""
    return as_text(cell)


def passages(cell: JsonValue, where: str) -> str | None:
    """Return text, or a list of passages with optional titles, as text. Other structures give None."""
    if not isinstance(cell, dict | list):
        spelled = passages(value, where) if isinstance(value := embedded(cell, where), list) else None
        return as_text(cell) if spelled is None else spelled
    if isinstance(cell, dict) and isinstance(titles := cell.get("title"), list):  # HotpotQA, by column.
        texts = next((cell[name] for name in _TEXTS if name in cell), None)
        if not (isinstance(texts, list) and len(texts) == len(titles)):
            return None
        cell = [{"title": title, "text": text} for title, text in zip(titles, texts, strict=True)]
    found = [_passage(item) for item in (cell if isinstance(cell, list) else [cell] if cell else [])]
    return None if None in found else "\n\n".join(filter(None, found))


def _passage(item: JsonValue) -> str | None:
    match item:
        case str():
            return item.strip()
        case [str(title), list(sentences)]:
            return _passage({"title": title, "text": sentences})
        case dict() if len(names := [name for name in _TEXTS if name in item]) == 1:
            parts = text if isinstance(text := item[names[0]], list) else [text]
            if all(isinstance(part, str) for part in parts):
                return "\n".join(filter(None, [as_text(item.get("title")), " ".join(map(as_text, parts))]))
    return None


def _only_numbers(cell: JsonValue) -> bool:
    return all(map(_only_numbers, cell)) if isinstance(cell, list) else isinstance(cell, int | float)
