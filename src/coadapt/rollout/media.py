"""The media of one episode. A model gets its content, and the episode's record gets only its hash."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from coadapt.core.chat import Message, Request
from coadapt.core.errors import BadRequest
from coadapt.core.media import Media
from coadapt.core.task import Task
from coadapt.store.blobs import Blobs
from coadapt_kernel.redaction import Secrets

Messages = tuple[Message, ...]


@dataclass
class EpisodeMedia:
    task: Task
    blobs: Blobs | None
    """Where content is stored. It is None in `serve`, which keeps nothing of its clients."""
    attach: bool
    """True for a harness, which names its task's media and can make none. A program sends its own."""
    secrets: Secrets = field(default_factory=Secrets)
    _known: dict[str, Media] = field(default_factory=dict)

    async def complete(self, request: Request) -> Request:
        """Return the request with all its media and their content, which is stored.

        Raises:
            BadRequest: It names media that the agent may not use.
        """
        if not (self.task.media or any(message.media for message in request.messages)):
            return request
        messages = _mapped(request.messages, self._whole)
        if self.attach and self._lacks_media(messages):
            messages = self._attached(messages)
        await self.keep(item for message in messages for item in message.media)
        return request.but(messages=messages)

    async def keep(self, media: Iterable[Media]) -> None:
        """Store each content that this episode has not stored yet, unless it holds a secret."""
        for item in media:
            if self.blobs and item.data and item.key not in self._known:
                await asyncio.to_thread(self._put, self.blobs, item)
            self._known[item.key] = item

    def with_data(self, request: Request) -> Request:
        """Undo `without_data`, for a request that has been completed, and perhaps edited since.

        Raises:
            BadRequest: An edit has added media.
        """

        def whole(item: Media) -> Media:
            if item.key not in self._known:
                raise _not_its_own(item)
            return item.but(data=self._known[item.key].data)

        return request.but(messages=_mapped(request.messages, whole))

    def _put(self, blobs: Blobs, item: Media) -> None:
        if self.secrets.redact(text := item.text) == text:
            blobs.put(item.data)

    def _whole(self, item: Media) -> Media:
        if not self.attach and (item.data or item.url):
            return item
        if own := next((own for own in self.task.all_media if own.key == item.key), None):
            return own
        raise _not_its_own(item)

    def _lacks_media(self, messages: Messages) -> bool:
        """Whether the harness left the media out. One that passes some of it on has made its choice."""
        sent = {item.key for message in messages for item in message.media}
        earlier = {item.key for message in self.task.context for item in message.media}
        own = {item.key for item in self.task.media}
        return bool(own - sent) and sent.isdisjoint(own - earlier)

    def _attached(self, messages: Messages) -> Messages:
        """Examples come before the task and may share its words, so the last message that fits is used."""
        users = [index for index, message in enumerate(messages) if message.role == "user"]
        if not users:
            return (*messages, Message(role="user", content="", media=self.task.media))
        index = max((i for i in users if self.task.input in messages[i].content), default=users[-1])
        holder = messages[index].but(media=(*messages[index].media, *self.task.media))
        return (*messages[:index], holder, *messages[index + 1 :])


def without_data(request: Request) -> Request:
    """Return the request as an episode records it."""
    return request.but(messages=_mapped(request.messages, lambda item: item.but(data=b"", path=None)))


def as_shown(task: Task) -> Task:
    """Return the task without the names of its images and recordings. `cat_7.png` gives the answer away."""

    def unnamed(item: Media) -> Media:
        return item.but(name="") if item.type.startswith(("image/", "audio/")) else item

    return task.but(context=_mapped(task.context, unnamed), media=tuple(map(unnamed, task.media)))


def _mapped(messages: Messages, change: Callable[[Media], Media]) -> Messages:
    return tuple(one.but(media=tuple(map(change, one.media))) if one.media else one for one in messages)


def _not_its_own(item: Media) -> BadRequest:
    return BadRequest(f"{item.key[:200]!r} is not among this task's media. Pass on only that.")
