"""`coadapt traffic`: list, import and delete what is in the traffic log."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import coadapt
from coadapt.cli.output import AsJson, Dir, remark, say, say_json

app = typer.Typer(help="List, import and delete recorded requests and their feedback.", no_args_is_help=True)


@app.command("list")
def list_exchanges(folder: Dir = Path()) -> None:
    """Print each exchange and its feedback as JSON, one on each line, newest first."""
    for exchange, feedback, _ in coadapt.exchanges(folder):
        said = feedback.model_dump(mode="json", exclude_defaults=True)
        row = exchange.model_dump(mode="json", exclude_defaults=True) | {"feedback": said}
        sys.stdout.write(f"{json.dumps(row)}\n")


@app.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders of traces.")],
    project: Annotated[Path, typer.Option(metavar="DIR", help="The project's folder.")] = Path(),
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="The score to take as feedback, if there are several.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add OpenTelemetry GenAI spans, or an export from Langfuse or LangSmith."""
    imported = coadapt.import_traffic(project, files, score=score)
    if as_json:
        say_json(imported.model_dump())
    else:
        say(f"New exchanges: {imported.exchanges:,}. With feedback, in these files: {imported.rated:,}.")


@app.command()
def forget(
    folder: Dir = Path(),
    reply: Annotated[str | None, typer.Option("--id", metavar="ID", help="The id of one reply.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="A user's id, as requests gave it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Delete one exchange, or all of a user's. Trained weights keep what they have learned."""
    forgotten = coadapt.forget(folder, id=reply, user=user)
    if as_json:
        say_json(forgotten.model_dump())
        return
    say(f"Deleted exchanges: {forgotten.exchanges:,}.")
    if not forgotten.copies_erased:
        remark("A run is under way. It erases the runs' copies as it ends.")
