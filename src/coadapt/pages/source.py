"""What a run and an evaluation have in common on a page: agents, tasks and episodes, each with an address."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import urlencode

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Tool
from coadapt.core.episode import Episode
from coadapt.core.errors import CoadaptError
from coadapt.core.scale import ScoreRange
from coadapt.core.task import Task
from coadapt.core.text import as_text
from coadapt.pages.diffs import FileDiff, files_of
from coadapt.pages.images import Images
from coadapt.pages.transcript import Transcript
from coadapt.store.database import Store
from coadapt.store.trials import TrialRow

T = TypeVar("T")

ID_LENGTH = 12


class Source(ABC):
    """A run or an evaluation, as it stood at one moment. Its parts are read when a page asks for them."""

    kind: str
    """Either `run` or `evaluation`. That is also the path of its page."""
    id: str
    scale: ScoreRange
    scorer: str
    current: str
    """The id of the agent that it is about."""
    tools: Sequence[Tool] | None

    def __init__(self, store: Store, live: bool, whole: bool) -> None:
        """With `whole`, no list is cut short."""
        self._store, self.live, self.whole = store, live, whole
        self.images = Images(store.blobs, live)

    @abstractmethod
    def row(self, episode: str) -> TrialRow | None:
        """The trial of an episode, unless it has no such episode or must not show it."""

    @abstractmethod
    def task(self, row: TrialRow) -> Task: ...

    @abstractmethod
    def name_of(self, candidate: str) -> str: ...

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """Its main figures, under names that a comparison can line up."""

    @abstractmethod
    def attempts(self) -> list[TrialRow]:
        """The attempts of its agent that may be shown, on the tasks that judge it."""

    @property
    def title(self) -> str:
        return f"{self.kind.capitalize()} {self.id[:ID_LENGTH]}"

    def link(self, path: str = "", **query: object) -> str:
        """The address of its own page, or of another that shows a part of it."""
        given = {name: value for name, value in query.items() if value}
        return f"{path or '/' + self.kind}?{urlencode({'of': self.id[:ID_LENGTH], **given})}"

    def first(self, items: Sequence[T], limit: int) -> Sequence[T]:
        return items if self.whole else items[:limit]

    def episode(self, row: TrialRow) -> Episode | None:
        return self._store.episode(row.episode, self.scorer)

    def transcript(self, row: TrialRow) -> Transcript | None:
        episode = self.episode(row)
        return Transcript(self.task(row), episode, self.tools) if episode else None

    def request(self, row: TrialRow) -> str:
        """What the task behind a trial asked, or else its setup."""
        task = self.task(row)
        return task.input or ("" if task.setup is None else as_text(task.setup))

    def agent(self, name: str) -> Candidate | str:
        """An agent, or why it cannot be read. One damaged file should not cost the whole page."""
        try:
            return self._store.candidate(name)
        except CoadaptError as error:
            return str(error)

    def changed_files(self, before: str, after: str) -> list[FileDiff] | str:
        old, new = self.agent(before), self.agent(after)
        if isinstance(old, str) or isinstance(new, str):
            return str(old if isinstance(old, str) else new)
        return files_of(old.harness.diff(new.harness))
