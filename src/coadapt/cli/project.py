"""The commands that improve a project's agent and put it to work."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

import coadapt
from coadapt.cli.output import AgentId, AsJson, Dir, RunId, remark, say, say_json
from coadapt.cli.results import say_result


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
        from coadapt.cli.progress import watching

        # Ray prints its warnings on standard output, which is for the result alone.
        with redirect_stdout(sys.stderr), watching() as watch:
            result = coadapt.evolve(folder, only=only, ray=ray, on_progress=watch)
    except KeyboardInterrupt:
        remark("Interrupted. The same command goes on from here.")
        raise typer.Exit(130) from None
    if as_json:
        say_json(result.model_dump(mode="json"))
    else:
        say_result(result, folder)


def run(
    words: Annotated[list[str], typer.Argument(metavar="[DIR] TEXT")],
    agent: AgentId = None,
    run: RunId = None,
    as_json: AsJson = False,
) -> None:
    """Run the current agent once, behind the kernel. Its calls go to standard error."""
    from coadapt.core.errors import BadInput

    if len(words) > 2:
        raise BadInput('Put the request in quotes: coadapt run DIR "the request".')
    episode = coadapt.run(words[0] if len(words) == 2 else ".", words[-1], agent=agent, run=run)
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
