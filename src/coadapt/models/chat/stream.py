"""Finds the content of a reply while its tokens arrive.

What is passed on is always a prefix of what `ReplyReader.read` will find, however the reply goes on. Each
stage takes new text, and returns the part that no later token can change. None reads the whole reply again.
"""

from collections.abc import Callable, Iterable, Sequence

from coadapt.core.reasoning import TAGS, UNOPENED_TAG, may_open_reasoning
from coadapt.models.chat.reader import ReplyReader
from coadapt.models.chat.vocabulary import Vocabulary

_EAGER_TOKENS = 8


class ContentStream:
    """Turns the token ids of one reply into pieces of its content."""

    def __init__(self, vocabulary: Vocabulary, reader: ReplyReader, stop: Sequence[str]) -> None:
        self._characters = _Characters(vocabulary)
        self._stages: list[Callable[[str], str]] = [_Before(stop), _AfterReasoning(reader)]
        if reader.tools:
            openers = [syntax.opener for syntax in reader.syntaxes]
            self._stages += [_Before(openers, "" if reader.closer else reader.prefix), _Stripped()]

    def add(self, ids: Iterable[int]) -> str:
        """Take the next ids, without a stop token. Return the content that they settle, if any."""
        text = "".join(map(self._characters, ids))
        for stage in self._stages:
            text = stage(text)
        return text


class _Characters:
    """Decodes ids, and holds back those that may end inside a character."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._held: list[int] = []
        self._next_try = 0

    def __call__(self, id_: int) -> str:
        self._held.append(id_)
        if len(self._held) < self._next_try or self._vocabulary.is_fallback_byte(id_):
            return ""
        text = self._vocabulary.decode(self._held, continues=True)
        if text.endswith("\ufffd"):
            # A long run of invalid bytes is decoded only when it has doubled, so the work stays linear.
            self._next_try = 2 * len(self._held) if len(self._held) >= _EAGER_TOKENS else 0
            return ""
        self._held, self._next_try = [], 0
        return text


class _Before:
    """Passes the text before the first marker, and holds back what may become one.

    A marker may begin in `prefix`, which is not passed on.
    """

    def __init__(self, markers: Iterable[str], prefix: str = "") -> None:
        self._markers = tuple(filter(None, markers))
        self._held, self._skipped = prefix, len(prefix)
        self._ended = False

    def __call__(self, text: str) -> str:
        if self._ended:
            return ""
        text = self._held + text
        end = min((_earliest(marker, text) for marker in self._markers), default=len(text))
        passed, self._held = text[self._skipped : end], text[end:]
        self._skipped = max(self._skipped - end, 0)
        self._ended = self._held.startswith(self._markers)
        return passed


class _AfterReasoning:
    """Passes what follows the block of reasoning, or everything if the reply has none."""

    def __init__(self, reader: ReplyReader) -> None:
        self._closer, self._held = reader.closer, ""
        self._opening: list[str] = []
        self._state = self._inside if reader.closer else self._answer if reader.prefix else self._start

    def __call__(self, text: str) -> str:
        return self._state(text)

    def _start(self, text: str) -> str:
        self._opening.append(text)
        text = (self._held + text).lstrip()
        if not may_open_reasoning(text):
            self._state = self._answer
            return "".join(self._opening)
        for start, end in [*TAGS.items(), (UNOPENED_TAG, UNOPENED_TAG)]:
            if text.startswith(start):
                self._state, self._closer, self._held = self._inside, end, ""
                return self._inside(text)
        self._held = text
        return ""

    def _inside(self, text: str) -> str:
        reasoning, closed, answer = (self._held + text).partition(self._closer)
        self._held = reasoning[-len(self._closer) :]
        if closed:
            self._state = self._after
        return self._after(answer)

    def _after(self, text: str) -> str:
        if text := text.lstrip():
            self._state = self._answer
        return text

    def _answer(self, text: str) -> str:
        return text


class _Stripped:
    """Holds back white space at either end, which is stripped if the reply turns out to have calls.

    So content that starts with white space is held back whole.
    """

    def __init__(self) -> None:
        self._first = ""
        self._space: list[str] = []

    def __call__(self, text: str) -> str:
        self._first = self._first or text[:1]
        if self._first.isspace():
            return ""
        if not (body := text.rstrip()):
            self._space.append(text)
            return ""
        passed, self._space = "".join(self._space) + body, [text[len(body) :]]
        return passed


def _earliest(marker: str, text: str) -> int:
    """The first place where `marker` is in `text`, or could be once more has arrived."""
    if (place := text.find(marker)) >= 0:
        return place
    places = range(max(len(text) - len(marker) + 1, 0), len(text))
    return next((place for place in places if marker.startswith(text[place:])), len(text))
