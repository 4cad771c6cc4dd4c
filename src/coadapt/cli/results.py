"""The commands that look at a run, or take its result away."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coadapt.cli.output import AsJson, Dir, remark, say, say_json

if TYPE_CHECKING:
    from coadapt.core.result import Result

_CELLS = {"base": "start", "harness": "new harness", "weights": "new weights", "both": "both"}


def status(folder: Dir = Path(), as_json: AsJson = False) -> None:
    """Show where the latest run stands."""
    from coadapt.app import inspecting
    from coadapt.cli.progress import describe

    found = inspecting.status(folder)
    if as_json:
        say_json(found.model_dump(mode="json"))
        return
    say(f"{found.state.capitalize()}: {describe(found.progress)}.")
    steps = [
        " + ".join(edit.name for edit in born.edits) or born.decoder or f"trained by {born.method}"
        for born in found.lineage
    ]
    say(f"Current agent {found.progress.current[:12]}: {', then '.join(steps) or 'the start'}.")
    if found.result:
        say_result(found.result, folder)
        return
    for standing in found.standings:
        say(f"  {standing.candidate[:12]}  {standing.score:4.0%} on {standing.tasks} validation tasks")
    if found.state == "stopped":
        say("`coadapt evolve` goes on from here.")


def diff(folder: Dir = Path()) -> None:
    """Show each edit that led to the current agent, with its reason."""
    from coadapt.app import inspecting

    if text := inspecting.diff(folder):
        say(text.rstrip("\n"))
    else:
        remark("The current agent is still the start.")


def report(folder: Dir = Path()) -> None:
    """Write the HTML report, and print its path."""
    from coadapt.app import inspecting

    say(str(inspecting.report(folder)))


def explain(
    folder: Dir = Path(),
    samples: Annotated[
        int, typer.Option(metavar="K", help="Sampled episodes of each test task, for pass@k. 0 skips them.")
    ] = 4,
    control: Annotated[
        bool, typer.Option("--control", help="Also run a random search on the same number of episodes.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say where a finished run's gain came from. This opens the test again."""
    from coadapt.app import explaining
    from coadapt.pages.gain import explanation_lines

    found = explaining.explain(folder, samples=samples, control=control)
    if as_json:
        say_json(found.model_dump(mode="json"))
    else:
        say("\n".join(explanation_lines(found)))


def export(
    to: Annotated[Path, typer.Option(metavar="OUT", help="A new or empty folder.")], folder: Dir = Path()
) -> None:
    """Write the current agent's harness and PEFT adapter to a folder."""
    from coadapt.app import exporting

    say(f"Exported to {exporting.export(folder, to=to)}.")


def methods(as_json: AsJson = False) -> None:
    """List the published methods that are built."""
    from coadapt.core import method

    found = method.methods()
    if as_json:
        say_json([one.model_dump() for one in found])
        return
    for one in found:
        say(f"{one.id:<24}{one.area:<12}{one.slot:<20}{one.paper}")


def say_result(result: "Result", folder: Path) -> None:
    from coadapt.pages.words import decoder_share, verdict_sentence

    say(f"{result.verdict}: {verdict_sentence(result)}")
    for name, score in result.cells.model_dump(exclude_none=True).items():
        say(f"  {_CELLS[name]:<12}{score:7.1%}")
    if result.decoder:
        say(decoder_share(result))
    say(f"Test tasks: {len(result.fixed)} fixed, {len(result.broken)} broken. Episodes: {result.mediation}.")
    cost = f"{result.episodes:,} episodes, {result.model_calls:,} model calls, {result.minutes:.1f} min"
    say(f"Cost: {cost}, ${result.usd:.2f}." if result.usd else f"Cost: {cost}.")
    for note in result.notes:
        say(f"Note: {note}")
    say(f"Report: {folder / result.report}")
