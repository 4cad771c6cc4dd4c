"""The kernel process. It reads its configuration from standard input; its argument is its parent's socket."""

import asyncio
import contextlib
import socket
import sys

from coadapt_kernel.config import Config
from coadapt_kernel.kernel import open_kernel
from coadapt_kernel.server import Server
from coadapt_kernel.wire import Malformed, Rejection, frame, parse


def main(link: socket.socket | None) -> int:
    try:
        with open_kernel(Config(**parse(sys.stdin.buffer.read()))) as kernel:
            kernel.take_orders()
            asyncio.run(Server(kernel).serve(link))
    except (Rejection, OSError, ExceptionGroup) as caught:
        error = caught.exceptions[0] if isinstance(caught, ExceptionGroup) else caught
        known = isinstance(error, Rejection)
        reason = str(error) if known else f"The kernel cannot go on: {error}."
        if link is None:
            print(reason, file=sys.stderr)
        else:
            with contextlib.suppress(OSError):
                link.sendall(
                    frame({"error": getattr(error, "kind", "halted"), "reason": reason, "last": True})
                )
        return 2 if isinstance(error, Malformed) else 1
    return 0


if __name__ == "__main__":
    parent = socket.socket(fileno=int(sys.argv[1])) if sys.argv[1:] else None
    if parent:
        parent.set_inheritable(False)
    sys.exit(main(parent))
