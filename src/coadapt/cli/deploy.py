"""The commands that check a project before a run, and those that use or clean up its results."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import coadapt
from coadapt.cli.output import AgentId, AsJson, Dir, RunId, remark, say, say_json


def doctor(folder: Dir = Path(), as_json: AsJson = False) -> None:
    """Check endpoints, scorer, noise, splits and cost before a run. It runs 16 episodes."""
    found = coadapt.doctor(folder)
    if as_json:
        say_json(found.model_dump(mode="json") | {"healthy": found.healthy})
    else:
        for finding in found.findings:
            say(f"{finding.level:<8} {finding.check:<8} {finding.text}")
        say(f"These checks took {found.model_calls} model calls and ${found.usd:.4f}.")
    raise typer.Exit(0 if found.healthy else 1)


def apply(folder: Dir = Path(), agent: AgentId = None, run: RunId = None) -> None:
    """Write the current agent's files into the project, and print the patch."""
    if patch := coadapt.apply(folder, agent=agent, run=run):
        say(patch.rstrip("\n"))
    remark("Applied. `coadapt rollback` undoes it." if patch else "Your files need no change.")


def rollback(folder: Dir = Path()) -> None:
    """Undo the latest apply, or the server's latest change of agent."""
    if patch := coadapt.rollback(folder):
        say(patch.rstrip("\n"))
    remark("Rolled back.")


def serve(
    folder: Dir = Path(),
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The TCP port. 0 picks a free one.")
    ] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs COADAPT_API_KEY.")
    ] = "127.0.0.1",
    bare: Annotated[
        bool, typer.Option("--bare", help="Serve the model and its adapter, with no harness.")
    ] = False,
    agent: AgentId = None,
    run: RunId = None,
    record: Annotated[
        bool, typer.Option("--record", help="Keep requests and replies, and take feedback.")
    ] = False,
    learn: Annotated[
        bool, typer.Option("--learn", help="Record, and start a run whenever enough feedback has come.")
    ] = False,
    canary: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Try each winner on this share of the users first.")
    ] = None,
) -> None:
    """Serve the current agent in the OpenAI and Anthropic protocols."""

    def announce(url: str) -> None:
        say(f"Serving at {url}/v1 for OPENAI_BASE_URL, and at {url} for ANTHROPIC_BASE_URL. Ctrl-C stops.")
        if record or learn:
            remark(f"Requests and replies are recorded. Feedback goes to {url}/v1/feedback.")

    coadapt.serve(
        folder,
        port=port,
        host=host,
        bare=bare,
        agent=agent,
        run=run,
        record=record,
        learn=learn,
        canary=canary,
        on_ready=announce,
    )


def episodes(
    folder: Dir = Path(),
    form: Annotated[
        Literal["jsonl", "otel"],
        typer.Option("--format", help="coadapt's own records, or OpenTelemetry traces in OTLP JSON."),
    ] = "jsonl",
    run: RunId = None,
) -> None:
    """Print the latest run's episodes as JSON, one on each line."""
    sys.stdout.writelines(f"{line}\n" for line in coadapt.episodes(folder, form=form, run=run))


def prune(
    folder: Dir = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the old adapters and optimiser states that no run needs."""
    pruned = coadapt.prune(folder, dry_run=dry_run)
    if as_json:
        say_json(pruned.model_dump())
    elif pruned.files:
        files = f"{pruned.files:,} file{'s' * (pruned.files > 1)}"
        say(f"{'Would remove' if dry_run else 'Removed'} {files}, {pruned.freed_bytes / 1e6:,.1f} MB.")
    else:
        say("There is nothing to remove.")
