"""The parts that come with coadapt. A recipe names one by its class, in snake case."""

import re
from types import ModuleType

from coadapt.core.slots import Slot
from coadapt.training.parts import (
    advantages,
    averages,
    credit,
    filters,
    losses,
    penalties,
    preferences,
    rewards,
    teaching,
    turns,
)
from coadapt.training.revisions import experts, harnesses, judges, retries, searching, teachers
from coadapt.training.slots import Advantage, Credit, Filter, Loss, Penalty, Reduce, Revise, Reward, Stage

_SHORT = {"group_relative": "group"}


def _slot(slot: type[Stage], *modules: ModuleType, chain: bool = False) -> Slot:
    table = {}
    for module in modules:
        for name, found in vars(module).items():
            is_own = getattr(found, "__module__", None) == module.__name__ and not name.startswith("_")
            if is_own and isinstance(found, type) and issubclass(found, slot):
                words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
                table[_SHORT.get(words, words)] = f"{module.__name__}:{name}"
    return Slot(slot, table, chain)


SLOTS = {
    "revise": _slot(Revise, retries, experts, judges, teachers, harnesses, searching, chain=True),
    "rewards": _slot(Reward, rewards, chain=True),
    "keep": _slot(Filter, filters, chain=True),
    "advantage": _slot(Advantage, advantages),
    "credit": _slot(Credit, credit, turns, teaching, chain=True),
    "loss": _slot(Loss, losses, preferences),
    "penalties": _slot(Penalty, penalties, chain=True),
    "reduce": _slot(Reduce, averages),
}
