"""The tool host, which is the process that runs users' tools.

The kernel starts it, and only the kernel can call it. A tools file may import `tool` and `Command` from here.
"""

from coadapt_guest.toolhost.marks import Command, tool

__all__ = ["Command", "tool"]
