"""`feedback`, `forget`, `import_traffic` and `exchanges`: a project's traffic log."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from coadapt.core.errors import BadInput, Outage, RunFailed
from coadapt.core.record import JsonObject, Record
from coadapt.core.traffic import Feedback, Rated
from coadapt.project.erasing import erase_copies, expire
from coadapt.project.value import PathLike, Project, ProjectLike, as_project
from coadapt.service.options import KEY_VARIABLE
from coadapt.taskset.traces import read_traces
from coadapt.traffic.intake import read_deletion, read_feedback, storable, without_secrets
from coadapt.traffic.log import TooMuchFeedback, UnknownReply, has_traffic, open_log

_PAUSES_S = (0.1, 0.2, 0.7)
"""A server writes an exchange a moment after its reply."""


class Forgotten(Record):
    """What `coadapt.forget` deleted."""

    exchanges: int
    """How many exchanges were deleted from the traffic log, with their feedback."""
    copies_erased: bool
    """Whether the runs' copies are gone too. If not, a run is under way, and erases them as it ends."""


class Imported(Record):
    """What `coadapt.import_traffic` added."""

    exchanges: int
    """How many exchanges are new to the traffic log."""
    rated: int
    """How many of those in the files have feedback."""


def feedback(
    to: ProjectLike,
    id: str,
    *,
    score: float | None = None,
    comment: str | None = None,
    reference: JsonValue = None,
    key: str | None = None,
) -> None:
    """Give feedback on a recorded reply. It is on the disk when this returns.

    Args:
        to: The server's address. On the server's own machine, the project or its folder will do.
        id: The reply's `id`.
        score: How good the reply was: True, False, or a number in the project's `score_range`.
        comment: What was good or bad, in words.
        reference: The right answer.
        key: The server's key. By default it is `COADAPT_API_KEY`.

    Raises:
        BadInput: The reply is not recorded, or the feedback is refused. The message says why.
        RunFailed: The server cannot be reached, or cannot store it.

    Example:
        ```python
        import asyncio

        from openai import AsyncOpenAI

        async def main():
            async with coadapt.serving("my-project", record=True) as url:
                client = AsyncOpenAI(base_url=f"{url}/v1", api_key="any")
                question = {"role": "user", "content": "What is 2 + 2?"}
                reply = await client.chat.completions.create(model="any", messages=[question])
            coadapt.feedback("my-project", reply.id, reference="4")

        asyncio.run(main())
        ```
    """
    given: JsonObject = {"id": id, "score": score, "comment": comment, "reference": reference}
    if isinstance(to, str) and to.startswith(("http://", "https://")):
        return _post(to, given, key or os.environ.get(KEY_VARIABLE, ""))
    project = _with_traffic(to)
    reply, said = read_feedback(given, project.settings.score_range, project.redactor())
    with open_log(project.store) as log:
        for pause_s in _PAUSES_S:
            with suppress(UnknownReply):
                return log.add_feedback(reply, said)
            time.sleep(pause_s)
        return log.add_feedback(reply, said)


def forget(folder: ProjectLike = ".", *, id: str | None = None, user: str | None = None) -> Forgotten:
    """Delete one exchange, or all of a user's, from the traffic log and from the runs that used them.

    What an agent has learned from them stays in its weights.

    Args:
        folder: The project's folder, or a `Project`.
        id: A reply's `id`.
        user: A user's id, as the requests gave it.

    Example:
        ```python
        print(coadapt.forget("my-project", user="customer-17").exchanges)
        ```
    """
    project, named, count = as_project(folder), read_deletion({"id": id, "user": user}), 0
    if has_traffic(project.store):
        with open_log(project.store) as log:
            count = log.forget(*named)
    return Forgotten(
        exchanges=count, copies_erased=not has_traffic(project.store) or erase_copies(project.store)
    )


def import_traffic(
    folder: ProjectLike, files: PathLike | Sequence[PathLike], *, score: str | None = None
) -> Imported:
    """Add traces to the traffic log: OpenTelemetry's GenAI spans, or Langfuse's or LangSmith's exports.

    Importing a file again adds only what is new in it.

    Args:
        folder: The project's folder, or a `Project`.
        files: One or more files or folders. Give an export's traces and its scores together.
        score: The name of the score to take as feedback, if the traces have several.

    Raises:
        BadInput: A file cannot be read as traces. Nothing is imported.

    Example:
        ```python
        from pathlib import Path

        Path("spans.jsonl").write_text("\\n".join(coadapt.episodes("my-project", form="otel")))
        print(coadapt.import_traffic("my-project", "spans.jsonl").exchanges)
        ```
    """
    project = as_project(folder)
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    traces, secrets, now_s = read_traces(paths, score), project.redactor(), time.time()
    # A time in the future would make all traffic until then look old.
    cleaned = (storable(one.exchange.but(time_s=min(one.exchange.time_s, now_s)), secrets) for one in traces)
    rated = [one for one in traces if one.feedback != Feedback()]
    with open_log(project.store) as log:
        count = log.add(filter(None, cleaned))
        with log.together():
            for one in rated:
                with suppress(UnknownReply, TooMuchFeedback):
                    log.add_feedback(one.exchange.id, without_secrets(one.feedback, secrets))
    expire(project.store, project.settings.traffic)
    return Imported(exchanges=count, rated=len(rated))


def exchanges(folder: ProjectLike = ".") -> Iterator[Rated]:
    """Yield what the traffic log holds, newest first: each `exchange`, with its `feedback` merged.

    Args:
        folder: The project's folder, or a `Project`.

    Example:
        ```python
        for exchange, feedback, _ in coadapt.exchanges("my-project"):
            print(exchange.id, exchange.reply.content, feedback.score)
        ```
    """
    project, before = as_project(folder), None
    if has_traffic(project.store):
        with open_log(project.store) as log:
            log.trim(project.settings.traffic)
            while page := log.page(before, 1000):
                yield from page
                before = page[-1].number


def _with_traffic(folder: ProjectLike) -> Project:
    if not has_traffic((project := as_project(folder)).store):
        raise BadInput(f"Nothing is recorded in {project.folder}. Serve it with `coadapt serve --record`.")
    return project


def _post(url: str, given: JsonObject, key: str) -> None:
    import httpx2

    address = f"{url.rstrip('/').removesuffix('/v1')}/v1/feedback"
    try:
        response = httpx2.post(address, json=given, headers={"x-api-key": key.strip()}, timeout=60)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Outage(f"The server cannot be reached ({type(error).__name__}). Check its address.") from None
    except (TypeError, ValueError):
        raise BadInput("The feedback has no JSON form. Give numbers, texts, lists and dicts.") from None
    if not response.is_success:
        said = response.text[:300]
        with suppress(ValueError, LookupError, TypeError):
            said = response.json()["error"]["message"]
        raise (BadInput if response.is_client_error else RunFailed)(f"HTTP {response.status_code}: {said}")
