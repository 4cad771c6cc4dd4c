"""Proposers that have a model or a command write harness edits.

These are steps 2 to 5 and 8 of HarnessForge (arXiv:2606.01779), and the other methods that propose edits.
"""

from coadapt.tailor.proposers.command import CommandProposer
from coadapt.tailor.proposers.forge import Forge
from coadapt.tailor.proposers.model import ModelProposer

__all__ = ["CommandProposer", "Forge", "ModelProposer"]
