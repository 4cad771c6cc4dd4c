"""A candidate, which is what coadapt improves: a harness, a model, its weights and a decoder."""

import difflib
import re
from functools import lru_cache
from operator import not_

from pydantic import Field

from coadapt.core.record import JsonObject, Record, digest

CONTROLLER = "controller"
"""The NAME of the local `[models.NAME]` that a harness may have a trained adapter for."""
CONTROLLER_FILE = "controller.sha256"


class Harness(Record):
    """Everything around the model, such as prompts, code and settings, as text files."""

    files: dict[str, str]
    """The text of each file, by its relative path."""

    @property
    def id(self) -> str:
        """A hash of the files."""
        return _digest_of_files(tuple(self.files.items()))

    @property
    def controller(self) -> str | None:
        """The SHA-256 of the LoRA adapter of its controller, if it has a trained one."""
        return self.files.get(CONTROLLER_FILE, "").strip() or None

    def with_files(self, files: dict[str, str]) -> "Harness":
        """Return a copy in which these files are added or replaced."""
        return Harness(files=self.files | files)

    def diff(self, new: "Harness") -> str:
        """The unified diff from this harness to `new`."""
        lines: list[str] = []
        for path in sorted(self.files.keys() | new.files.keys()):
            before, after = (harness.files.get(path, "").splitlines() for harness in (self, new))
            if path not in new.files or not (after or path in self.files):
                lines.append(f"{'new empty' if path in new.files else 'deleted'} file {path}")
            lines += difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
        return "".join(f"{line}\n" for line in lines)


@lru_cache(maxsize=32)
def _digest_of_files(files: tuple[tuple[str, str], ...]) -> str:
    """Every episode asks for its harness's id several times."""
    return digest(dict(files))


class Candidate(Record):
    """One version of the agent. Two candidates with the same content have the same `id`."""

    harness: Harness
    """The prompts, code and settings around the model."""
    weights: str | None = None
    """The SHA-256 of a LoRA adapter's file, or None for the base model."""
    decoding: JsonObject = Field(default={})
    """The decoder's settings. It is empty for ordinary sampling."""
    model: str | None = Field(default=None, exclude_if=not_)
    """The NAME of the `[models.NAME]` that answers in place of `[model]`. `weights` belong to this model."""
    routes: dict[str, str] = Field(default={}, exclude_if=not_)
    """For a name that a program asks for, the NAME of the hosted `[models.NAME]` that answers it instead."""
    dials: dict[str, tuple[float, float]] = Field(default={}, exclude_if=not_)
    """The range of each dial that it was made for."""

    @property
    def id(self) -> str:
        """A hash of the harness and all the other fields."""
        return digest({"harness": self.harness.id} | self.model_dump(exclude={"harness"}))

    @property
    def tables(self) -> set[str]:
        """The names in `[models]` that it cannot run without."""
        return {*filter(None, [self.model]), *self.routes.values()}

    def on_model(self, name: str | None) -> "Candidate":
        """Return this agent on another model. Its adapter stays behind, since it fits only its own."""
        return self if name == self.model else self.but(model=name, weights=None)

    def describe_models(self) -> str:
        """Such as `[models.small] in place of [model]`. It is empty if the search has moved no model."""
        whole = [f"{table_of(self.model)} in place of [model]"] if self.model else []
        routed = (f"{table_of(name)} for requests that name {asked!r}" for asked, name in self.routes.items())
        return ", and ".join([*whole, *routed])


def table_of(name: str) -> str:
    """The heading of a table in `[models]`, as the project file has it."""
    return f"[models.{name}]" if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f'[models."{name}"]'
