"""The harness of a user's own program: what the gateway lays over its requests, and its editable files."""

import json
from typing import Literal, Self

from pydantic import Field

from coadapt.core.candidate import Harness
from coadapt.core.chat import Message, Request
from coadapt.core.record import Record

EDITABLE = "files/"
"""A harness keeps each editable file under this prefix, by its path in the project."""

_INSTRUCTIONS, _TOOLS = "overlay/instructions.md", "overlay/tools.json"
_EXAMPLES, _SETTINGS = "overlay/examples.json", "overlay/settings.json"


class Worked(Record):
    """A solved training task, as the chat that the program had about it."""

    task: str
    messages: tuple[Message, ...]


class Overlay(Record):
    """With its defaults it changes nothing. `descriptions` and `mend_calls` apply whatever the `scope`."""

    scope: str = ""
    """Only a chat that opens with this text is changed, so that a sub-agent keeps to its own job."""
    instructions: str = ""
    descriptions: dict[str, str] = Field(default={})
    examples: tuple[Worked, ...] = ()
    examples_shown: int | None = None
    """How many of the closest examples are shown. None shows all."""
    call_first: bool = False
    mend_calls: bool = False
    answers: tuple[str, ...] = ()
    """The only answers that there are. A reply that names just one is cut down to it."""
    constrain: bool = False
    """A grammar holds the model to `answers`."""
    extract: Literal["all", "marked", "number"] = "all"
    """What the program gets of a reply: all, what follows "Answer:", or the last number."""

    @classmethod
    def of(cls, harness: Harness) -> Self:
        files = harness.files
        return cls(
            instructions=files.get(_INSTRUCTIONS, "").strip(),
            descriptions=json.loads(files.get(_TOOLS, "{}")),
            examples=json.loads(files.get(_EXAMPLES, "[]")),
            **json.loads(files.get(_SETTINGS, "{}")),
        )

    def onto(self, harness: Harness) -> Harness:
        """`harness` with this overlay in place of its own. A part that is unused has no file."""
        settings = self.model_dump(mode="json", exclude_defaults=True)
        instructions, tools, examples = (
            settings.pop(key, None) for key in ("instructions", "descriptions", "examples")
        )
        rows = ",\n".join(json.dumps(example, ensure_ascii=False) for example in examples or ())
        texts = {
            _INSTRUCTIONS: instructions,
            _TOOLS: tools and json.dumps(tools, indent=2, ensure_ascii=False),
            _EXAMPLES: rows and f"[\n{rows}\n]",
            _SETTINGS: settings and json.dumps(settings, indent=2, ensure_ascii=False),
        }
        kept = {path: text for path, text in harness.files.items() if path not in texts}
        return Harness(files=kept | {path: f"{text}\n" for path, text in texts.items() if text})

    def covers(self, request: Request) -> bool:
        return request.messages[0].content.startswith(self.scope)


def editable_files(harness: Harness) -> dict[str, str]:
    """The text of each editable file, by its path in the project."""
    return {
        path.removeprefix(EDITABLE): text for path, text in harness.files.items() if path.startswith(EDITABLE)
    }
