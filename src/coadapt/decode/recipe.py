"""Build a decoder from `Candidate.decoding`, which holds a method's id and overrides of its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.core.method import method, methods
from coadapt.core.part import build, built_in_parts, load, validate
from coadapt.core.record import JsonObject, Record
from coadapt.decode.decoder import Decoder

_SLOT = "decoding.decoder"


class DecodeRecipe(Record):
    """The contents of a decoding method's file."""

    decoder: JsonObject
    """The decoder part, as `use` and its settings."""
    off: JsonObject
    """The settings at which the method is plain sampling."""
    strengths: tuple[JsonObject, ...]
    """The settings that a run tries when it chooses a decoder, cheapest first."""
    fit: JsonObject | None = None
    """The part with which `coadapt fit guide` trains what the decoder needs, as `use` and its settings."""

    @property
    def local(self) -> bool:
        return bool(load(built_in_parts(_SLOT)[str(self.decoder["use"])]).local)


def recipe(name: object) -> DecodeRecipe:
    if not isinstance(name, str):
        raise BadInput('Name the decoding method, as in method = "best-of-n". `coadapt methods` lists them.')
    return validate(DecodeRecipe, method(name, "decoding").recipe, f"The recipe of {name}")


def read_decoder(decoding: Mapping[str, JsonValue], root: Path, local: bool) -> Decoder:
    """Build the decoder. Raises `BadInput` for a bad setting, or a method that the back end cannot run."""
    settings: dict[str, Any] = dict(decoding)
    name = settings.pop("method", None)
    found = recipe(name)
    if found.local and not local:
        usable = [each.id for each in methods() if each.area == "decoding" and not recipe(each.id).local]
        raise BadInput(
            f"{name} works on tokens, logits or hidden states, which only a local model gives. With a hosted "
            f"model, choose from: {', '.join(usable)}."
        )
    if isinstance(settings.get("pick"), str):
        settings["pick"] = {"use": settings["pick"]}
    where = f"The settings of {name}"
    return build(found.decoder | settings, Decoder, built_in_parts(_SLOT), where, root)  # type: ignore[type-abstract]
