"""The project file's `[decoding]` table."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field, JsonValue, field_validator, model_validator

from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.record import JsonObject, Record, digest
from coadapt.decode.guides import Guide, read_guide
from coadapt.decode.recipe import read_decoder, recipe
from coadapt.models.hosted import Endpoint


class Decoding(Record):
    """The project file's `[decoding]` table.

    Give either one `method`, with its settings as further keys, or the methods for a run to `choose` among.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    method: str | None = None
    """The decoding method that both the start and the winner use. `coadapt methods` lists them."""
    choose: tuple[JsonObject, ...] = Field(default=(), max_length=64)
    """Methods that a run tries after its last round, each as a name or as a table with `method`.

    Each is tried at rising strengths, and competes with plain sampling on validation tasks.
    """
    max_cost: float = Field(default=8.0, ge=1, allow_inf_nan=False)
    """The most tokens that a chosen decoder may use, as a multiple of plain sampling's.

    It is measured on a few training tasks, and is not enforced for each reply.
    """
    guide: tuple[str | JsonObject, ...] = Field(default=(), max_length=16)
    """What scores a decoder's candidate replies. The rewards of a list of guides are summed.

    Each is `"file.py:function"`, a classifier's name or folder, `"judge"`, `"implicit"`, or a table with
    `use`.
    """
    corrector: Endpoint | str | None = None
    """The second model of a method that has one, such as `aligner`. `coadapt fit guide` trains it.

    It is a local model's name or folder, or a table with the keys of a hosted `[model]`.
    """

    @field_validator("choose", mode="before")
    @classmethod
    def _as_tables(cls, choose: Any) -> Any:
        return [{"method": each} if isinstance(each, str) else each for each in _listed(choose)]

    @field_validator("guide", mode="before")
    @classmethod
    def _as_list(cls, guide: Any) -> Any:
        return _listed(guide)

    @model_validator(mode="after")
    def _is_one_form(self) -> Self:
        if self.method and self.choose:
            raise ValueError("give one `method`, or those to `choose` among, and not both")
        if not self.method and (key := next(iter(self.model_extra or {}), None)):
            raise ValueError(
                f"unknown key `{key}`, with no `method` to take it. {suggest(key, Decoding.model_fields)}"
            )
        return self

    @property
    def fixed(self) -> JsonObject:
        """The starting agent's `Candidate.decoding`."""
        return {"method": self.method, **(self.model_extra or {})} if self.method else {}

    @property
    def ladders(self) -> list[list[JsonObject]]:
        """For each method in `choose`, its settings at each strength, cheapest first.

        A setting that the user gave overrides that of every strength.
        """
        ladders = [
            [step | choice for step in recipe(choice.get("method")).strengths] for choice in self.choose
        ]
        return [list({digest(step): step for step in ladder}.values()) for ladder in ladders]

    @property
    def named(self) -> list[JsonObject]:
        """Every `Candidate.decoding` that this table can lead to."""
        return [self.fixed] if self.method else [step for ladder in self.ladders for step in ladder]

    def guides(self, root: Path) -> list[Guide]:
        return [read_guide(spec, root) for spec in self.guide]

    def check(self, root: Path, local: bool, forbidden: Iterable[Path] = ()) -> None:
        """Raise `BadInput` for settings that cannot work, before a model is loaded.

        Args:
            root: The project's folder.
            local: Whether the agent's model is local.
            forbidden: Files that no guide or decoder may read, such as the scorer and the references.
        """
        for decoding in self.named:
            if read_decoder(decoding, root, local).needs_guide and not self.guide:
                raise no_guide(decoding)
        if shared := self._files(root) & {path.resolve() for path in forbidden}:
            raise BadInput(
                f"[decoding] reads {min(shared)}, which has the test's scorer or references. "
                "Give the guide and the examples files of their own."
            )

    def version(self, root: Path) -> str:
        """A hash of this table and of the files that it names."""
        paths = [file for path in sorted(self._files(root)) for file in (path, *sorted(path.glob("*")))]
        return digest([self, [_hash(path) for path in paths if path.is_file()]])

    def _files(self, root: Path) -> set[Path]:
        names = [name for guide in self.guides(root) for name in guide.files]
        names += [name for decoding in self.named for name in read_decoder(decoding, root, local=True).files]
        names += [self.corrector] if isinstance(self.corrector, str) else []
        return {(root / Path(name).expanduser()).resolve() for name in names}


def no_guide(decoding: JsonObject) -> BadInput:
    return BadInput(
        f'{decoding["method"]} needs a guide for its drafts. Set `guide` to "file.py:function", a reward '
        'model\'s name or folder, "judge" or "implicit".'
    )


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
