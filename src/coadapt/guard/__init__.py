"""The safety kernel's client, the checks that can add denials to it, and the sandbox for whole programs."""

from coadapt.guard.programs import Finished, Sandbox
from coadapt.guard.standalone import guarded

__all__ = ["Finished", "Sandbox", "guarded"]
