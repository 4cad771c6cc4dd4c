"""BabyAI's smallest errand in few words, so that a training comparison can afford many episodes."""

from typing import Any

import minigrid  # noqa: F401  It is loaded here once, and not in each episode.

from coadapt_guest.adapters.gymnasium import Adapter


class GoTo(Adapter):
    def __init__(self) -> None:
        super().__init__("BabyAI-GoToObjS6-v1")

    def reset(self, setup: Any) -> str:
        return super().reset(setup).rpartition("\n\n")[2]

    def describe(self, observation: Any) -> str:
        """Where the room's one object is, if it is in view."""
        return super().describe(observation).rpartition("(")[2].rstrip(").").rpartition(": ")[2]
