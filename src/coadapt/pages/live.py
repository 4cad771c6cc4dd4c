"""The live page: the report's views, served on loopback while a run goes on."""

import asyncio
import os
import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from itertools import islice
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from coadapt.core.errors import BadInput, CoadaptError
from coadapt.core.scale import ScoreRange
from coadapt.pages.approvals import Approvals
from coadapt.pages.html import content_policy, render
from coadapt.pages.images import stored_image
from coadapt.pages.watch import RunWatcher
from coadapt.store.blobs import Blobs
from coadapt.store.run import TrialRow

PAGE_SIZE = 100

TOKEN = web.AppKey("token", str)

LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
"""The allowed `Host` headers. Checking the name stops DNS rebinding, and any port lets a tunnel work."""

KINDS: dict[str, Callable[[TrialRow, ScoreRange], bool]] = {
    "all": lambda row, scale: True,
    "train": lambda row, scale: row.split == "train",
    "validation": lambda row, scale: row.split == "validation",
    "test": lambda row, scale: row.split == "test",
    "failed": lambda row, scale: row.value is not None and row.value < scale.high,
    "denied": lambda row, scale: row.violations > 0,
    "unscored": lambda row, scale: row.value is None,
}


@asynccontextmanager
async def serve(folder: Path, port: int) -> AsyncIterator[str]:
    """Serve the store in `folder`, and yield the address to open. Port 0 takes any that is free.

    The address ends in the token that every change of state needs. No page holds it, and it is not stored.
    """
    token = secrets.token_urlsafe(24)
    with closing(RunWatcher(folder)) as watch:
        with watch.view():
            pass  # A project with no run is refused before anything listens.
        application = _application(Pages(watch, Approvals(folder), Blobs(folder / "blobs")), token)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
            except OSError as error:
                reason = os.strerror(error.errno or 0)
                raise BadInput(
                    f"Cannot listen on port {port}: {reason}. Choose another with --port."
                ) from None
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/#token={token}"
        finally:
            await runner.cleanup()


class Pages:
    """The request handlers. None awaits while it holds a view, so no two use the view at once."""

    def __init__(self, watch: RunWatcher, approvals: Approvals, blobs: Blobs) -> None:
        self._watch, self._approvals, self._blobs = watch, approvals, blobs
        self._approvals_lock = asyncio.Lock()

    async def report(self, request: web.Request) -> web.Response:
        with self._watch.view() as view:
            return _page("report.html", view=view)

    async def run(self, request: web.Request) -> web.Response:
        """The part of the report that its script replaces."""
        with self._watch.view() as view:
            return _page("run.html", view=view)

    async def episodes(self, request: web.Request) -> web.Response:
        """Newest first, a page at a time."""
        only, page = request.query.get("only", "all"), request.query.get("page", "1")
        if only not in KINDS or not re.fullmatch(r"[1-9][0-9]{0,8}", page):
            raise web.HTTPBadRequest(text=f"`page` counts from 1, and `only` is one of: {', '.join(KINDS)}.")
        candidate, skipped = request.query.get("candidate", ""), (int(page) - 1) * PAGE_SIZE
        with self._watch.view() as view:
            newest = view.tally.rows(newest_first=True)
            wanted = (
                row for row in newest if KINDS[only](row, view.scale) and row.candidate.startswith(candidate)
            )
            rows = list(islice(wanted, skipped, skipped + PAGE_SIZE + 1))
            chosen = {"only": only, "candidate": candidate, "page": int(page)}
            listed = {"rows": rows[:PAGE_SIZE], "more": len(rows) > PAGE_SIZE}
            return _page("episodes.html", view=view, kinds=KINDS, **chosen, **listed)

    async def transcripts(self, request: web.Request) -> web.Response:
        """One episode in full, or two side by side."""
        names = list(request.match_info.values())
        with self._watch.view(names) as view:
            if all(rows := [view.tally.row(name) for name in names]):
                return _page("episode.html", view=view, rows=rows)
        raise web.HTTPNotFound(text="This run has no such episode to show.")

    async def image(self, request: web.Request) -> web.Response:
        """A stored image. No page gives the hash of a sealed one, so only who has it can ask for it."""
        if image := await asyncio.to_thread(stored_image, self._blobs, request.match_info["hash"]):
            return web.Response(body=image.data, content_type=image.type)
        raise web.HTTPNotFound(text="There is no such image.")

    async def waiting(self, request: web.Request) -> web.Response:
        async with self._approvals_lock:
            return _page("approvals.html", waiting=await asyncio.to_thread(self._approvals.waiting))

    async def approve(self, request: web.Request) -> web.Response:
        async with self._approvals_lock:
            await asyncio.to_thread(self._approvals.approve, request.match_info["ticket"])
        return await self.waiting(request)


def _application(pages: Pages, token: str) -> web.Application:
    application = web.Application(middlewares=[_guard])
    application[TOKEN] = token
    application.on_response_prepare.append(_restrict)
    application.add_routes(
        [
            web.get("/", pages.report),
            web.get("/run", pages.run),
            web.get("/episodes", pages.episodes),
            web.get("/episodes/{episode}", pages.transcripts),
            web.get("/episodes/{before}/{after}", pages.transcripts),
            web.get("/images/{hash}", pages.image),
            web.get("/favicon.ico", _no_icon),
            web.get("/approvals", pages.waiting),
            web.post("/approvals/{ticket}", pages.approve),
        ]
    )
    return application


async def _no_icon(request: web.Request) -> web.Response:
    """A browser asks for one wherever images are allowed, and logs an error if it is missing."""
    return web.Response(status=204)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not LOOPBACK.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
    given = request.headers.get("Authorization", "").encode(errors="replace")
    trusted = secrets.compare_digest(given, f"Bearer {request.app[TOKEN]}".encode())
    if request.method not in ("GET", "HEAD") and not trusted:
        raise web.HTTPForbidden(
            text="This needs the token. Open the whole address that `coadapt ui` printed."
        )
    try:
        return await handler(request)
    except BadInput as error:
        raise web.HTTPConflict(text=str(error)) from error
    except CoadaptError as error:
        raise web.HTTPServiceUnavailable(text=str(error)) from error


async def _restrict(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["Content-Security-Policy"] = f"{content_policy(True)}; frame-ancestors 'none'"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cache-Control"] = "no-store"


def _page(template: str, **values: object) -> web.Response:
    return web.Response(body=render(template, live=True, **values), content_type="text/html", charset="utf-8")
