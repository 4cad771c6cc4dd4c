"""A model, or a command, that writes harness edits: steps 2 to 5 and 8 of HarnessForge (arXiv:2606.01779)."""

from coadapt.tailor.proposers.command import CommandProposer
from coadapt.tailor.proposers.forge import Forge
from coadapt.tailor.proposers.model import ModelProposer

__all__ = ["CommandProposer", "Forge", "ModelProposer"]
