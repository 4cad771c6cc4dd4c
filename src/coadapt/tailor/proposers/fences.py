"""Takes a file's text out of the code fence in which a model wrapped it."""

import re

_FENCE = re.compile(r"^(`{3,}|~{3,})[ \t]*([\w+-]*)[ \t\r]*$\n?", re.MULTILINE)
_PROSE = {"markdown", "md", "text", "txt", "plaintext", "prompt"}
_INTRODUCTION = re.compile(
    r"(?i)(?:[^\n]{0,200}\b(?:here|below)(?: is| are|['\u2019]s)|[\W_]{0,6}(?:the |my )?"
    r"(?:new|improved|revised|updated|better))\b[^\n]{0,60}\b(?:prompt|instructions?)\b[^\n]{0,120}"
)
_REMARK = re.compile(
    r"(?i)[\W_]{0,6}(?:I\b|let me know|(?:this|these|the) (?:\w+ )?(?:prompt|instruction|version))"
)


def unfenced(text: str, present: str) -> str:
    """`text` without a fence around all of it, and without a model's remarks before and after that fence.

    Fences that belong to the text stay. If `present`, the text that this replaces, opens with a fence, then
    so may this.
    """
    if not (fences := list(_FENCE.finditer(text))) or _FENCE.match(present.lstrip()):
        return text
    opening, before = fences[0], text[: fences[0].start()].strip()
    if before and not _INTRODUCTION.fullmatch(before):
        return text
    inner = [fence for fence in fences[1:] if fence[1].startswith(opening[1])]
    end, after = len(text), ""
    if len(inner) % 2:
        closing = inner.pop()
        end, after = closing.start(), text[closing.end() :].strip()
    # A fence that names a language opens a block. If it would have to close one, these blocks are not nested.
    if any(fence[2] for fence in inner[1::2]):
        return text
    if after and not (before or opening[2].lower() in _PROSE or _REMARK.match(after)):
        return text
    return text[opening.end() : end]
