"""`coadapt generate`, and `coadapt fit` for the methods that need files of their own."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

import coadapt
from coadapt.cli.output import AsJson, remark, say, say_json
from coadapt.cli.settings import table_of

fit = typer.Typer(
    help="Create the files that some decoders need.", no_args_is_help=True, rich_markup_mode=None
)

ModelName = Annotated[str, typer.Option("--model", metavar="NAME", help="The model's hub name or folder.")]
Adapter = Annotated[Path | None, typer.Option(metavar="PATH", help="A PEFT folder, or an adapter's file.")]
To = Annotated[Path, typer.Option(metavar="FILE", help="The .npz file to write.")]
_GUIDE = "What scores replies: file.py:function, a reward model, judge, implicit or a TOML table. Repeatable."
_PROMPTS = "A task file, or a .txt file with one prompt a line."
Url = Annotated[str | None, typer.Option("--url", metavar="URL", help="A hosted model's base URL.")]
Guides = Annotated[list[str] | None, typer.Option("--guide", metavar="GUIDE", help=_GUIDE)]


def generate(
    prompt: Annotated[str, typer.Argument(metavar="TEXT", help="The prompt.")],
    model: ModelName,
    url: Url = None,
    method: Annotated[
        str | None, typer.Option(metavar="ID", help="The decoding method. See `coadapt methods`.")
    ] = None,
    guide: Guides = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting of the method, such as n=16."),
    ] = None,
    adapter: Adapter = None,
    images: Annotated[
        list[Path] | None, typer.Option("--image", metavar="FILE", help="An image to send too. Repeatable.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(metavar="N", help="The most tokens in the reply.")] = 256,
    temperature: Annotated[float, typer.Option(metavar="T", help="The temperature. 0 is greedy.")] = 0.0,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed for sampling.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Answer one prompt with one decoding method."""

    decoding = {"method": method, "guide": [_value(each) for each in guide or ()]} | table_of(settings or [])
    sampling = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    reply = coadapt.generate(prompt, _model(model, url), decoding, adapter, images=images or (), **sampling)
    if as_json:
        say_json({"text": reply.message.content, "finish": reply.finish, "usage": reply.usage.model_dump()})
    else:
        say(reply.message.content)
        remark(f"Tokens: {reply.usage.tokens}. Requests: {reply.usage.requests}.")


@fit.command()
def vectors(
    model: ModelName,
    harmful: Annotated[Path, typer.Option(metavar="FILE", help=_PROMPTS)],
    harmless: Annotated[Path, typer.Option(metavar="FILE", help=_PROMPTS)],
    to: To,
    aligned: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A safer model of the same shape to take the vectors from."),
    ] = None,
) -> None:
    """Compute the steering vectors that the decoding method inferaligner needs."""
    coadapt.fit_vectors(model, harmful, harmless, to, aligned)
    remark(f"Wrote {to}. Name it as the setting `vectors` of inferaligner.")


@fit.command()
def head(
    model: ModelName,
    prompts: Annotated[Path, typer.Option(metavar="FILE", help=_PROMPTS)],
    guide: Annotated[list[str], typer.Option("--guide", metavar="GUIDE", help=_GUIDE)],
    to: To,
    adapter: Adapter = None,
) -> None:
    """Fit the value head that the decoding method re-control needs."""
    coadapt.fit_head(model, prompts, [_value(each) for each in guide], to, adapter)
    remark(f"Wrote {to}. Name it as the setting `head` of re-control.")


@fit.command("guide")
def fit_guide(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="The decoding method, such as aligner.")],
    data: Annotated[Path, typer.Argument(metavar="FILE", help="Tasks, pairs or prompts, as it needs.")],
    model: ModelName,
    to: Annotated[Path, typer.Option(metavar="OUT", help="A new or empty folder.")],
    url: Url = None,
    companion: Annotated[
        str | None, typer.Option(metavar="NAME", help="The small local model to train.")
    ] = None,
    guide: Guides = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as epochs=3.")
    ] = None,
    adapter: Adapter = None,
    reply_tokens: Annotated[int, typer.Option(metavar="N", help="The most tokens in a sample.")] = 128,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed.")] = 0,
) -> None:
    """Train the small companion or the steering vectors that a decoding method needs."""
    decoding = coadapt.fit_guide(
        method,
        data,
        model=_model(model, url),
        to=to,
        companion=companion,
        guide=[_value(each) for each in guide or ()],
        adapter=adapter,
        settings=table_of(settings or []),
        reply_tokens=reply_tokens,
        seed=seed,
    )
    remark(f"Wrote {to}. To use it, put this in coadapt.toml:")
    for line in (
        "[decoding]",
        *(f"{key} = {json.dumps(x, ensure_ascii=False)}" for key, x in decoding.items()),
    ):
        say(line)


def _model(name: str, url: str | None) -> dict[str, str]:
    return {"name": name} | ({"url": url} if url else {})


def _value(text: str) -> Any:
    """Parse a TOML value. Anything else is taken as a string, so that a name needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text
