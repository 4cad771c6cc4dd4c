"""Our side: the engine and the learner that `evolve` uses. Rewards are random, so no group is dropped."""

import asyncio
import hashlib
import random
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from coadapt.core.chat import Message, Model, Request
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Score
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe
from stepping.job import LEARNING_RATE, RANK, TEMPERATURE, Chat, Report, Setup, Step, now, observation
from stepping.matrix import matrix_speed

import torch  # isort: skip


def take_steps(setup: Setup, steps: Sequence[Step], folder: Path, report: Report) -> None:
    network = Network.load(setup.model, setup.device, torch.float32 if setup.float32 else None)
    recipe = load_recipe("grpo", {"rank": RANK, "learning_rate": LEARNING_RATE}, folder)
    engine = LocalEngine(network)
    learner = Learner(network, recipe, seed=0)
    chance = random.Random(0)

    def stored() -> Path:
        data = learner.weights()
        path = folder / hashlib.sha256(data).hexdigest()
        path.write_bytes(data)
        return path

    async def group(model: Model, step: Step, chat: Chat) -> list[Episode]:
        seeds = [chance.getrandbits(31) for _ in range(step.samples)]
        return await asyncio.gather(*(_episode(model, step, chat, seed) for seed in seeds))

    async def run() -> None:
        weights = stored()
        for step in steps:
            start, model = now(setup.device), engine.model(weights)
            groups = await asyncio.gather(*(group(model, step, chat) for chat in step.chats))
            sampled = now(setup.device)
            update = await learner.update(groups)
            trained = now(setup.device)
            weights = stored()
            figures = {"seconds": now(setup.device) - start, "sampling_s": sampled - start}
            figures |= {"training_s": trained - sampled, "logp_gap": update.logp_gap}
            figures |= {"mean_logp_gap": update.mean_logp_gap}
            figures |= {"reply_tokens": update.trained_tokens, "tree_tokens": update.tree_tokens}
            if setup.device == "cpu":
                speed = _useful_flops(network, update.tree_tokens, groups) / (trained - sampled)
                best = matrix_speed(network)
                figures |= {"training_share_of_matrix_speed": speed / best, "matrix_gflops": best / 1e9}
            if setup.device == "cpu" and sys.platform == "linux":
                figures |= {"weights_over_file": _weights_over_file(network)}
            report(figures)
        await engine.aclose()

    asyncio.run(run())


async def _episode(model: Model, step: Step, chat: Chat, seed: int) -> Episode:
    messages, steps = [Message.model_validate(message) for message in chat], list[ModelStep]()
    for turn in range(step.turns):
        request = Request(
            messages=tuple(messages),
            max_tokens=step.new_tokens,
            temperature=TEMPERATURE,
            seed=seed,
            earlier=tuple(earlier.reply.tokens for earlier in steps if earlier.reply.tokens),
        )
        steps.append(ModelStep(request=request, reply=await model(request)))
        messages += [steps[-1].reply.message, Message(role="user", content=observation(turn))]
    score = Score(value=random.Random(seed).random())
    return Episode(id="", candidate="", task="", seed=seed, steps=tuple(steps), score=score)


def _weights_over_file(network: Network) -> float:
    """The packed copies, and the pages of the model's own tensors that are in memory, over their size."""
    tensors, held = list(network.model.parameters()), network.matrices.nbytes
    regions = re.findall(r"(?ms)^(\w+)-(\w+) .*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text())
    for start, stop, kilobytes in regions:
        if any(int(start, 16) <= tensor.data_ptr() < int(stop, 16) for tensor in tensors):
            held += 1024 * int(kilobytes)
    return held / sum(int(tensor.nbytes) for tensor in tensors)


def _useful_flops(network: Network, tree_tokens: int, groups: Sequence[Sequence[Episode]]) -> int:
    """Products with the frozen weights, forward and backward. Attention and LoRA count as overhead."""
    replies = [step.reply for group in groups for episode in group for step in episode.model_steps]
    turns = [reply.tokens for reply in replies if reply.tokens]
    choices = len({(turn.prompt, turn.reply[:index]) for turn in turns for index in range(len(turn.reply))})
    body: int = sum(linear.weight.numel() for linear in network.linears.values())
    head: int = network.model.get_output_embeddings().weight.numel()
    return 4 * (tree_tokens * body + choices * head)
