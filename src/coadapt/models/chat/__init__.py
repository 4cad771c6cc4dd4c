"""Chats as a local model reads and writes them: prompts as ids, replies as messages."""

from coadapt.models.chat.format import ChatFormat

__all__ = ["ChatFormat"]
