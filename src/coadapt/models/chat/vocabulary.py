"""Text to ids, such that only the template can write a control token.

Content is escaped before it is rendered: `MARK` goes inside anything that spells a control token. The
tokenizer is then run on each side of a mark, so it never sees that token whole.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from coadapt.core.record import JsonObject

MARK = "\ufdd0"  # A noncharacter: Unicode sets it aside for a program's internal use.
_UNENCODABLE = re.compile(f"[\ud800-\udfff{MARK}]")
_MARKUP = re.compile(r"<.+>|\[.+\]")
_FALLBACK_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")


class Vocabulary:
    """A tokenizer that remembers the turns it has seen, so a shared system prompt is tokenised once."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        # Control tokens, and tags such as <think> that the tokenizer holds as one token.
        self._markup: dict[str, int] = {
            token.content: id_
            for id_, token in added.items()
            if token.special or _MARKUP.fullmatch(token.content)
        }
        self._any_markup = _any_of(self._markup)
        self._any_special = _any_of(token.content for token in added.values() if token.special)
        # A token that swallows the space before it cannot begin a piece that is tokenised alone.
        self._boundary = _any_of(t.content for t in added.values() if t.special and not t.lstrip)
        self._piece = lru_cache(maxsize=2048)(self._encode_piece)

    def escape(self, text: str, *, tags: bool = False) -> str:
        """`text` with its control tokens escaped, and with `tags` its other markup tokens as well."""
        if not text.isascii():
            text = _UNENCODABLE.sub("\ufffd", text)
        pattern = self._any_markup if tags else self._any_special
        return pattern.sub(lambda found: found[0][0] + MARK + found[0][1:], text)

    def escape_json(self, value: JsonObject) -> JsonObject:
        """`value` with the control tokens in its keys and strings escaped."""
        text = json.dumps(value, ensure_ascii=False)
        return value if (escaped := self.escape(text)) == text else dict(json.loads(escaped))

    def encode(self, text: str, *, continues: bool = False) -> list[int]:
        """The ids of escaped text. Where it `continues` other ids, it gets no leading space of its own."""
        ids: list[int] = []
        for part in text.split(MARK):
            cuts = [0, *(found.start() for found in self._boundary.finditer(part)), len(part)]
            for start, end in pairwise(cuts):
                if start < end:
                    ids += self._piece(part[start:end], continues)
                    continues = True
        return ids

    def decode(self, ids: Sequence[int], *, continues: bool = False) -> str:
        """The text of `ids`, control tokens included. Where they `continue`, a leading space is kept."""
        anchor = self._piece("0", False) if continues else ()
        text = str(self._tokenizer.decode([*anchor, *ids], clean_up_tokenization_spaces=False))
        return text.partition("0")[2] if continues else text

    def is_fallback_byte(self, id_: int) -> bool:
        """Whether this is one of SentencePiece's byte tokens. One invalid byte spoils a whole run of them."""
        return bool(_FALLBACK_BYTE.fullmatch(self._tokenizer.convert_ids_to_tokens(id_) or ""))

    def without_control_tokens(self, text: str) -> str:
        return self._any_special.sub("", text)

    def opening_token(self, text: str) -> int | None:
        """The id of the markup token with which `text` begins, after any space."""
        found = self._any_markup.match(text.lstrip())
        return self._markup[found[0]] if found else None

    def literal(self, text: str) -> str:
        """A Lark expression for `text`. llguidance matches a markup token by its id, never by spelling."""
        parts = re.split(f"({self._any_markup.pattern})", text)
        return " ".join(
            f"<[{self._markup[part]}]>" if part in self._markup else json.dumps(part, ensure_ascii=False)
            for part in parts
            if part
        )

    def _encode_piece(self, text: str, continues: bool) -> tuple[int, ...]:
        if continues and not self._boundary.match(text):
            # SentencePiece puts a space before the first word, so let an anchor be the first word.
            for anchor in ("\n", "0"):
                head, whole = self._piece(anchor, False), self._encode_piece(anchor + text, False)
                if whole[: len(head)] == head:
                    return whole[len(head) :]
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted((token for token in tokens if len(token) > 1), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
