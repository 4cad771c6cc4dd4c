"""The adapter that a training starts from."""

from collections.abc import Sequence
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.core.record import derive_seed
from coadapt.models.local.adapter import SHARED, Adapter
from coadapt.models.local.mixing import rescaled, side_by_side, summed
from coadapt.models.local.network import Network
from coadapt.models.local.peft import PeftFolder, read_peft
from coadapt.training.compute.scalar import with_head, without_head
from coadapt.training.recipe import TrainRecipe


def starting_adapter(network: Network, recipe: TrainRecipe, seed: int, weights: Path | None) -> Adapter:
    """The adapter in `weights`, or else the mean of `start`, the reference's adapter, or a new one."""
    if weights is not None:
        adapter = Adapter.read(weights)
        without_head(adapter).check_fits(network)
    elif recipe.start:
        for folder in recipe.start:
            PeftFolder.read(folder).require_base(network.name)
        total = sum(recipe.start.values())
        terms = [(weight / total, read_peft(folder, network)) for folder, weight in recipe.start.items()]
        return rescaled(summed(terms, recipe.rank), recipe.alpha / recipe.rank)
    elif recipe.reference.adapter:
        adapter = read_peft(recipe.reference.adapter, network)
    else:
        adapter = Adapter.fresh(network, recipe.rank, recipe.alpha, seed)
        return with_head(adapter, network, seed) if recipe.loss.scores else adapter
    rank, alpha = (size / max(len(adapter.experts), 1) for size in (adapter.rank, adapter.alpha))
    if recipe.model_fields_set & {"rank", "alpha"} and (rank, alpha) != (recipe.rank, recipe.alpha):
        raise BadInput(
            f"The adapter {weights or recipe.reference.adapter} has rank {rank:g} and alpha {alpha:g}. Give "
            "`rank` and `alpha` those values under [train], or start a new run."
        )
    return adapter


def with_experts(adapter: Adapter, names: Sequence[str], network: Network, seed: int) -> Adapter:
    """The same model, with an untrained expert for each name that it lacks. Plain weights become `shared`."""
    experts = {name: adapter.expert(name) for name in adapter.experts}
    if not experts and any(b.any() for _, b in adapter.factors.values()):
        experts[SHARED] = adapter
    rank = adapter.rank // max(len(adapter.experts), 1)
    for name in (name for name in names if name not in experts):
        experts[name] = Adapter.fresh(network, rank, adapter.scale * rank, derive_seed(seed, name))
    return side_by_side(experts)
