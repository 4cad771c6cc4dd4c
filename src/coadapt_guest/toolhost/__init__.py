"""The process in which users' tools run. The kernel starts it, and only the kernel can call it."""

from coadapt_guest.toolhost.marks import Command, tool

__all__ = ["Command", "tool"]
