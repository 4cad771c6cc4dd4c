"""The commands that set up a project and put its agent to work."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from coadapt.cli.output import AsJson, Dir, remark, say, say_json
from coadapt.cli.results import say_result


def init(
    folder: Dir = Path(),
    tasks: Annotated[Path | None, typer.Option(metavar="FILE", help="Your task file.")] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help="An example: support-desk.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A hub name, folder or served name.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="A hosted model's base URL.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the splits and all sampling.")] = 0,
) -> None:
    """Write a commented project file and the seed harness."""
    from coadapt.app import starting

    path = starting.init(
        folder, tasks=tasks, example=example, model=model or starting.DEFAULT_MODEL, url=url, seed=seed
    )
    say(f"Wrote {path}. Look it over, then run: coadapt evolve {shlex.quote(str(folder))}")


def tasks(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    references: Annotated[Path | None, typer.Option(metavar="FILE", help="References, joined on id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a task file is read."""
    from coadapt.taskset import guess_scorer, read_tasks

    found = read_tasks(file, references)
    if as_json:
        say_json([task.model_dump(mode="json", include={"id", "input", "reference"}) for task in found])
        return
    for task in found[:10]:
        shown = (json.dumps(value, ensure_ascii=False) for value in (task.input, task.reference))
        say("{}\n  input:     {:.200}\n  reference: {:.200}".format(task.id, *shown))
    more = " --json lists them all." if len(found) > 10 else ""
    say(f"{len(found):,} tasks, which suit the scorer {guess_scorer(found)!r}.{more}")


def evolve(
    folder: Dir = Path(),
    only: Annotated[
        Literal["harness", "weights"] | None, typer.Option(help="Improve one side alone.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto or local.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Improve the agent, and judge it on the sealed test. The same command resumes."""
    try:
        from coadapt.app import evolving
        from coadapt.cli.progress import watching

        # Ray prints its warnings on standard output, which is for the result alone.
        with redirect_stdout(sys.stderr), watching() as watch:
            result = evolving.evolve(folder, only=only, ray=ray, on_progress=watch)
    except KeyboardInterrupt:
        remark("Interrupted. The same command goes on from here.")
        raise typer.Exit(130) from None
    if as_json:
        say_json(result.model_dump(mode="json"))
    else:
        say_result(result, folder)


def run(words: Annotated[list[str], typer.Argument(metavar="[DIR] TEXT")], as_json: AsJson = False) -> None:
    """Run the current agent once, behind the kernel. Its calls go to standard error."""
    from coadapt.app import running
    from coadapt.core.errors import BadInput

    if len(words) > 2:
        raise BadInput('Put the request in quotes: coadapt run DIR "the request".')
    episode = running.run(words[0] if len(words) == 2 else ".", words[-1])
    for step in episode.tool_steps:
        arguments = json.dumps(step.call.arguments, ensure_ascii=False)
        outcome = f"{step.outcome.status}: {step.outcome.output}"
        remark(f"[{episode.mediation}] {step.call.name} {arguments} -> {outcome}")
    if episode.mediation != "mediated":
        remark(f"[{episode.mediation}] The agent ran its own tools: {len(episode.calls)} calls.")
    if as_json:
        say_json(episode.model_dump(mode="json"))
    else:
        say(episode.answer)
    if episode.error:
        remark(f"The agent stopped early ({episode.stop}): {episode.error}")
        raise typer.Exit(1)
