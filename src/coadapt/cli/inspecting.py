"""The commands that look inside an agent: at the steps of its episodes, and along its dials."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

import coadapt
from coadapt.cli.output import AgentId, AsJson, Dir, RunId, remark, say, say_json

REPLY_WIDTH = 80
Forks = Annotated[int, typer.Option(metavar="N", help="How many times to play on from each state.")]


def blame(
    episode: Annotated[
        str, typer.Argument(metavar="ID", help="A stored episode, or a task for the current agent.")
    ],
    folder: Dir = Path(),
    forks: Forks = 8,
    until: Annotated[int | None, typer.Option(metavar="N", help="Look only at the first N replies.")] = None,
    by: Annotated[
        Literal["forks", "adapter"],
        typer.Option(help="`adapter` forks nothing, and reads the trained weights."),
    ] = "forks",
    as_json: AsJson = False,
) -> None:
    """Find the reply that lost an episode."""
    with redirect_stdout(sys.stderr):
        found = coadapt.blame(folder, episode, forks=forks, until=until, by=by)
    if as_json:
        say_json(found.model_dump(mode="json"))
        return
    start = "" if found.start is None else f", and forks from its start {found.start:.0%}"
    say(f"The episode of task {found.task} scored {found.score:.0%}{start}.")
    for number, step in enumerate(found.steps, 1):
        text = " ".join(f"{step.role and step.role + ':'} {step.reply}".split())
        say(f"{number:>3}  {step.change:+6.2f}  {text[:REPLY_WIDTH]}{'…' * (len(text) > REPLY_WIDTH)}")
    say(f"It lost most at reply {found.lost_at}." if found.lost_at else "No reply lowered its prospects.")


def fork(
    to: Annotated[Path, typer.Option(metavar="FILE", help="The JSON Lines file to write.")],
    folder: Dir = Path(),
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use these, and not the training tasks.")
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", help="How many episodes to sample of each task.")] = 2,
    forks: Forks = 4,
) -> None:
    """Label the steps of sampled episodes as good or bad, by forking them."""
    count = coadapt.fork(folder, to=to, tasks=tasks, samples=samples, forks=forks)
    remark(f"Wrote {count:,} steps to {to}. Train on them with `coadapt train --method easy-to-hard`.")


def front(
    folder: Dir = Path(),
    steps: Annotated[int, typer.Option(metavar="N", help="The number of positions of each dial.")] = 5,
    agent: AgentId = None,
    run: RunId = None,
    as_json: AsJson = False,
) -> None:
    """Show what the agent trades for what, as its dials move."""
    with redirect_stdout(sys.stderr):
        found = coadapt.front(folder, steps=steps, agent=agent, run=run)
    if as_json:
        say_json(found.model_dump(mode="json"))
        return
    for point in found.points:
        dials, parts = (
            ", ".join(f"{name} {x:.2f}" for name, x in its.items()) for its in (point.dials, point.parts)
        )
        say(f"At {dials}: {parts}{'' if point.on_front else '  (another setting is better)'}")
    say(f"The hypervolume is {found.hypervolume:.3f}, on {found.tasks} validation tasks.")
