"""`coadapt`. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from coadapt.cli import (
    data,
    deploy,
    evaluate,
    generate,
    inspecting,
    kernel,
    label,
    project,
    results,
    starting,
    traffic,
    train,
    ui,
)
from coadapt.cli.output import Notices, complain

app = typer.Typer(
    help="Evolve an agent's harness and weights together, behind a safety kernel, to an honest verdict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    starting.init,
    starting.tasks,
    data.make,
    data.select,
    deploy.doctor,
    project.evolve,
    evaluate.eval,
    data.probe,
    inspecting.front,
    inspecting.blame,
    inspecting.fork,
    project.run,
    results.runs,
    results.status,
    results.diff,
    results.report,
    results.explain,
    ui.ui,
    results.export,
    deploy.episodes,
    deploy.apply,
    deploy.rollback,
    deploy.serve,
    deploy.prune,
    generate.generate,
    train.train,
    train.mix,
    results.methods,
):
    app.command()(command)
app.add_typer(generate.fit, name="fit")
app.add_typer(kernel.app, name="kernel")
app.add_typer(label.app, name="label")
app.add_typer(traffic.app, name="traffic")


def main() -> None:
    """Exit with 0 when finished, whatever the verdict; 1 on failure; 2 on bad input; 130 when interrupted."""
    # The libraries make many objects that never die. Searching those for garbage, as they load and again at
    # exit, would take a third of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with reporting():
        app(prog_name="coadapt")


@contextmanager
def reporting() -> Iterator[None]:
    """Print coadapt's notices, and end with an error's message in place of its traceback."""
    from coadapt.core.errors import CoadaptError

    logger = logging.getLogger("coadapt")
    logger.setLevel(logging.INFO)
    logger.addHandler(Notices())
    try:
        yield
    except CoadaptError as error:
        complain(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        complain(f"{where}{error.strerror or error}. Put that right, and repeat the command.")
        sys.exit(1)
