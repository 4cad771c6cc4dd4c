"""A run's progress as a line of text, and as a bar in a notebook."""

import html
import sys
import time
from collections.abc import Callable

from coadapt.store.progress import Progress

_REDRAW_S = 0.25


def describe(progress: Progress) -> str:
    searching = progress.phase not in ("starting", "ablation", "test", "finished")
    pieces = [f"round {progress.round}, {progress.phase}" if searching else progress.phase]
    if progress.phase == "test" and progress.to_test:
        pieces[0] += f", {progress.tested:,} of {progress.to_test:,}"
    pieces.append(f"{progress.episodes:,} episodes in {_clock(progress.elapsed_s)}")
    if progress.score is not None:
        pieces.append(f"validation score {progress.score_range.show(progress.score)}")
    if progress.usd:
        pieces.append(f"${progress.usd:.2f}")
    if searching and progress.fraction > 0.02:
        pieces.append(f"about {_clock(progress.elapsed_s * (1 / progress.fraction - 1))} of search left")
    return "; ".join(pieces)


class NotebookBar:
    """A bar in the output of the running cell. Outside a notebook it shows nothing."""

    def __init__(self) -> None:
        ipython = sys.modules.get("IPython")
        self._display: Callable[..., object] | None = None
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            self._display = ipython.display.display({"text/plain": ""}, raw=True, display_id=True).update
        self._drawn_at = 0.0

    def __call__(self, progress: Progress) -> None:
        is_finished = progress.phase == "finished"
        self.show(describe(progress), 1.0 if is_finished else min(progress.fraction, 0.99))

    def show(self, text: str, fraction: float) -> None:
        if self._display and (fraction >= 1 or time.monotonic() - self._drawn_at >= _REDRAW_S):
            self._drawn_at = time.monotonic()
            bar = f'<progress value="{fraction:.3f}" max="1"></progress> {html.escape(text)}'
            self._display({"text/html": bar, "text/plain": text}, raw=True)


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60:02} min" if minutes >= 60 else f"{minutes}:{seconds:02}"
