"""The one value that coadapt improves: a harness, weights and a way to decode."""

import difflib

from pydantic import Field

from coadapt.core.record import JsonObject, Record, digest


class Harness(Record):
    """Everything around the model, as text files by path."""

    files: dict[str, str]

    @property
    def id(self) -> str:
        return digest(self.files)

    def with_files(self, files: dict[str, str]) -> "Harness":
        return Harness(files=self.files | files)

    def diff(self, new: "Harness") -> str:
        """The unified diff from this harness to `new`."""
        lines: list[str] = []
        for path in sorted(self.files.keys() | new.files.keys()):
            before, after = (harness.files.get(path, "").splitlines() for harness in (self, new))
            lines += difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
        return "".join(f"{line}\n" for line in lines)


class Candidate(Record):
    """An agent, named by its content. `weights` is the SHA-256 of an adapter file, or None for the base."""

    harness: Harness
    weights: str | None = None
    decoding: JsonObject = Field(default={})

    @property
    def id(self) -> str:
        return digest({"harness": self.harness.id, "weights": self.weights, "decoding": self.decoding})
