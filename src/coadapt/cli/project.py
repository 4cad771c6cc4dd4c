"""`coadapt evolve` and `coadapt run`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

import coadapt
from coadapt.cli.output import AgentId, AsJson, Dir, RunId, remark, say, say_json
from coadapt.cli.results import say_result
from coadapt.cli.settings import table_of


def evolve(
    folder: Dir = Path(),
    only: Annotated[
        Literal["harness", "weights"] | None,
        typer.Option(help="Improve only the harness, or only the weights."),
    ] = None,
    more: Annotated[
        int | None,
        typer.Option(metavar="N", help="Go on from the latest finished run's winner, for N more episodes."),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto or local.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Improve the agent, then compare it with the start on the sealed test. Run it again to resume."""
    try:
        from coadapt.cli.progress import watching

        # Ray prints its warnings on standard output, which is for the result alone.
        with redirect_stdout(sys.stderr), watching() as watch:
            result = coadapt.evolve(folder, only=only, more=more, ray=ray, on_progress=watch)
    except KeyboardInterrupt:
        remark("Interrupted. The same command goes on from here.")
        raise typer.Exit(130) from None
    if as_json:
        say_json(result.model_dump(mode="json"))
    else:
        say_result(result, folder)


def run(
    words: Annotated[list[str] | None, typer.Argument(metavar="[DIR] TEXT", show_default=False)] = None,
    setup: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="The value that `new_state`, or an environment's `reset`, gets."),
    ] = None,
    dials: Annotated[
        list[str] | None, typer.Option("--dial", metavar="NAME=VALUE", help="Set a dial. Repeatable.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="ID", help="In place of TEXT, run and score this task of the project."),
    ] = None,
    agent: AgentId = None,
    run: RunId = None,
    as_json: AsJson = False,
) -> None:
    """Run the current agent once, behind the kernel. Its calls go to standard error."""
    folder, text = _folder_and_text(words or [], has_task=task is not None)
    episode = coadapt.run(
        folder,
        text,
        setup=_parsed(setup),
        dials=table_of(dials or [], "--dial"),
        task=task,
        agent=agent,
        run=run,
    )
    sent = (message for step in episode.model_steps for message in step.request.messages)
    for label in dict.fromkeys(item.label for message in sent for item in message.media):
        remark(f"The model was sent {json.dumps(label[:300], ensure_ascii=False)}.")
    if cut := sum(step.reply.finish == "length" for step in episode.model_steps):
        remark(f"Replies cut off at the limit on tokens: {cut} of {len(episode.model_steps)}.")
    for line in _steps(episode):
        remark(line)
    if episode.mediation != "mediated":
        remark(f"[{episode.mediation}] The agent ran its own tools: {len(episode.own_calls)} calls.")
    if as_json:
        say_json(episode.model_dump(mode="json"))
    else:
        say(episode.answer)
    if score := episode.score:
        counted = score.range.show(score.range.score(episode.value or 0.0))
        remark(f"Score: {counted}. {score.feedback}".rstrip())
    if episode.error:
        remark(f"The agent stopped early ({episode.stop}): {episode.error}")
        raise typer.Exit(1)


def _steps(episode: "coadapt.Episode") -> Iterator[str]:
    """All that happened, but for the model's calls."""
    if episode.opening:
        yield f"[environment] {episode.opening}"
    for step in episode.steps:
        if step.kind == "tool":
            arguments = json.dumps(step.call.arguments, ensure_ascii=False)
            outcome = f"{step.outcome.status}: {step.outcome.output}"
            yield f"[{episode.mediation}] {step.call.name} {arguments} -> {outcome}"
        elif step.kind == "turn":
            reward = f" (reward {step.reward:g})" if step.reward else ""
            yield f"[agent] {step.action}"
            yield f"[{step.source}] {step.observation}{reward}{' (end)' * step.done}"
    for held in episode.held:
        arguments = json.dumps(held.call.arguments, ensure_ascii=False)
        yield f"[held] {held.call.name} {arguments} -> {held.reason}"
    if episode.workspace and episode.workspace.diff:
        yield episode.workspace.diff


def _folder_and_text(words: list[str], has_task: bool) -> tuple[str, str | None]:
    if len(words) > 2:
        raise coadapt.BadInput('Put the request in quotes: coadapt run DIR "the request".')
    if len(words) == 2:
        return words[0], words[1]
    if not words:
        return ".", None
    # With `--setup`, a stepped environment needs no text.
    is_folder = has_task or os.path.isfile(f"{words[0]}/coadapt.toml")  # noqa: PTH113  # Path raises on a long text.
    return (words[0], None) if is_folder else (".", words[0])


def _parsed(setup: str | None) -> object:
    try:
        return None if setup is None else json.loads(setup)
    except (ValueError, RecursionError) as error:
        raise coadapt.BadInput(
            f"""--setup is not JSON: {error}. Write it as in '{{"user": "ann"}}'."""
        ) from None
