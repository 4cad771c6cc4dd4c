"""The names that the slot `proposers` knows."""

from coadapt.tailor.proposer.forge import Forge
from coadapt.tailor.slots import Rival, Workshop, Writer

PROPOSERS = {
    "remedies": "coadapt.tailor.library:Remedies",
    "forge": "coadapt.tailor.proposer.parts:Forging",
    "revise": "coadapt.tailor.proposer.revising:Revise",
    "learn": "coadapt.tailor.proposer.learning:Learn",
    "recurse": "coadapt.tailor.proposer.recursing:Recurse",
    "ideate": "coadapt.tailor.proposer.ideating:Ideate",
    "tune": "coadapt.tailor.proposer.tuning:Tune",
}


class Forging(Writer):
    """HarnessForge's report, briefs and code, by the `[proposer]` if the project has one."""

    def open(self, workshop: Workshop) -> Rival | None:
        return Forge(agent=workshop.agent) if "proposer" in workshop.has else None
