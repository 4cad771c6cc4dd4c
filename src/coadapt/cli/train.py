"""`coadapt train`, and `coadapt mix` for what it writes."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coadapt
from coadapt.cli.output import AsJson, remark, say, say_json
from coadapt.cli.settings import table_of

if TYPE_CHECKING:
    from coadapt.core.history import Trained

_SHOWN = ("loss", "kl", "entropy", "ranking_accuracy")
_EXPORTS = {"peft": "a PEFT adapter", "merged": "a merged model", "classifier": "a reward model"}


def train(
    data: Annotated[Path, typer.Argument(metavar="FILE", help="Tasks, chats, pairs or labelled replies.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="The model's hub name or folder.")],
    to: Annotated[Path, typer.Option(metavar="OUT", help="An empty folder, or that of a run to resume.")],
    method: Annotated[
        str, typer.Option(metavar="ID", help="The training method. See `coadapt methods`.")
    ] = "rft",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A line of [train], such as loss.beta=0.2."),
    ] = None,
    updates: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many updates to make. By default one pass, or 20 on tasks."),
    ] = None,
    scorer: Annotated[
        str | None, typer.Option(metavar="NAME", help="The scorer for tasks. By default it is guessed.")
    ] = None,
    reply_tokens: Annotated[int, typer.Option(metavar="N", help="The most tokens in a sampled reply.")] = 256,
    merged: Annotated[bool, typer.Option("--merged", help="Write a whole model, not an adapter.")] = False,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Decides the order of the data and all sampling.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Train a model on a data file with one method. Run it again to resume."""
    fitted = coadapt.train(
        data,
        model=model,
        to=to,
        settings=table_of(settings or []),
        on_update=_show,
        method=method,
        updates=updates,
        scorer=scorer,
        reply_tokens=reply_tokens,
        merged=merged,
        seed=seed,
    )
    if as_json:
        say_json(fitted.model_dump(mode="json"))
        return
    for name, after in fitted.after.items():
        say(f"{name} on {fitted.held_out} held out: {fitted.before[name]:.3f} before, {after:.3f} after.")
    say(
        f"Wrote {_EXPORTS[fitted.export]} to {to}."
        if fitted.export
        else "Nothing was learned, so no weights were written."
    )


def mix(
    adapters: Annotated[
        list[str],
        typer.Argument(metavar="FOLDER[=WEIGHT]...", help="PEFT folders. A weight is 1 by default."),
    ],
    to: Annotated[Path, typer.Option(metavar="OUT", help="A new or empty folder.")],
    rank: Annotated[int | None, typer.Option(metavar="N", help="Cut the sum back to this rank.")] = None,
    merged: Annotated[bool, typer.Option("--merged", help="Write a whole model, not an adapter.")] = False,
) -> None:
    """Add up adapters of one model, to join, weaken or remove their skills."""
    weights: dict[Any, float] = defaultdict(float)
    for term in adapters:
        folder, _, weight = (
            term.rpartition("=") if "=" in term and not Path(term).is_dir() else (term, "", "1")
        )
        try:
            weights[folder] += float(weight)
        except ValueError:
            raise coadapt.BadInput(
                f"In {term!r}, the weight has to be a number, such as 0.5 or -1."
            ) from None
    coadapt.mix(weights, to=to, rank=rank, merged=merged)
    say(f"Wrote {_EXPORTS['merged' if merged else 'peft']} to {to}.")


def _show(update: "Trained") -> None:
    figures = [f"{name} {x:.4g}" for name in _SHOWN if isinstance(x := update.figures.get(name), float)]
    learned = ", ".join(figures) if update.figures["trained_episodes"] else "nothing to learn from"
    remark(f"Update {update.step}: reward {update.reward:.3f}, {learned}")
