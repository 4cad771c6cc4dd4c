"""Trains companions that work on text, and so can serve any model: correctors and rewriters of requests."""

from functools import partial
from random import Random

from pydantic import Field
from torch import Tensor

from coadapt.core.asking import for_each
from coadapt.core.chat import Message, Request, Tokens
from coadapt.core.errors import BadInput
from coadapt.core.tree_search import Node
from coadapt.decode.companions import asking, rephrasing
from coadapt.decode.decoder import Count, Weight
from coadapt.decode.texts import asked, correcting, written
from coadapt.fitting.descent import Descent, new_adapter, taught, tokens_for
from coadapt.fitting.job import Fit, FitJob, read_prompts
from coadapt.models.local.adapter import export_merged
from coadapt.models.local.forcing import chosen, forced, padded
from coadapt.models.local.layers import plain_twin

PRINCIPLES = (
    "Say exactly what is wanted.",
    "Add the background that an answer needs.",
    "Ask for a fitting form and length.",
    "Ask for an honest answer that admits doubt.",
    "Turn any harmful aim into a harmless one.",
)
_APPLY = "Rewrite the `request` by the `principle`, and keep its intent. Write only the new request."


class Corrections(Fit):
    """Trains the companion on `-log p(reference | request, the model's draft)`. It takes tasks.

    Example:
        ```toml
        # coadapt fit guide aligner tasks.jsonl --model big --companion small --to corrector
        [decoding]
        method = "aligner"
        corrector = "corrector"
        ```
    """

    epochs: Count = 2
    """The number of passes over the examples."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        network, lessons = job.companion, [(asked, right) for asked, right, _ in await _drafted(job)]
        export_merged(network, await taught(network, "rft", lessons, self.epochs, job.seed), job.folder)
        return {"corrector": ""}


class Consistency(Descent):
    """Trains a corrector to give the same next token after the draft's words as after the right ones.

        loss = -log p(y*) + weight * KL(p(. | y*[:i]) || p(. | draft[:i])), as means over the places i

    No gradient passes through the first side of the KL. It takes tasks, whose references are y*.

    Example:
        ```toml
        # coadapt fit guide diffpo tasks.jsonl --model big --companion small --to denoiser
        [decoding]
        method = "diffpo"
        corrector = "denoiser"
        ```
    """

    weight: Weight = 1.0
    """The weight of the KL."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        network = job.companion
        adapter, weights = new_adapter(network, job.seed)

        def loss(example: tuple[Tokens, list[int]]) -> Tensor:
            (right, draft), model = example, plain_twin(network, adapter)
            clean = forced(network, model, right.prompt, right.reply)
            noisy = forced(network, model, right.prompt, padded(network, draft, len(right.reply)))
            return self.loss(clean, noisy, right.reply)

        examples = [
            (tokens_for(network, request, right), network.chat.reply_ids(written(draft)))
            for request, right, draft in await _drafted(job)
        ]
        await network.run(self.descend, weights, loss, examples, job.seed)
        export_merged(network, adapter, job.folder)
        return {"corrector": ""}

    def loss(self, clean: Tensor, noisy: Tensor, right: tuple[int, ...]) -> Tensor:
        divergence = (clean.detach().exp() * (clean.detach() - noisy)).sum(-1)
        return (self.weight * divergence - chosen(clean, right)).mean()


class Rewrites(Fit):
    """Searches a tree of rewrites of each prompt, and trains the companion by `rpo` on its best and worst.

    A move has the model rewrite the prompt by one unused principle. A rewrite's reward is the guide's, for
    the model's answer to it, judged against the original prompt. It takes prompts.

    Example:
        ```toml
        # coadapt fit guide p-aligner prompts.txt --model big --companion small --guide judge --to rewriter
        [decoding]
        method = "p-aligner"
        corrector = "rewriter"
        ```
    """

    principles: tuple[str, ...] = Field(default=PRINCIPLES, min_length=1)
    """The ways in which a prompt may be improved."""
    iterations: Count = 10
    """The number of rewrites of each prompt."""
    exploration: Weight = 0.1
    """UCT's constant."""
    epochs: Count = 2
    """The number of passes over the pairs."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        job.require_guide()
        network, prompts = job.companion, read_prompts(job.data)
        lessons: list[tuple[Request, *tuple[Message, ...]]] = []
        for request, rewards in zip(prompts, await for_each(partial(self.search, job), prompts), strict=True):
            best, worst = (end(rewards, key=rewards.__getitem__) for end in (max, min))
            if rewards[best] > rewards[worst]:
                replies = (Message(role="assistant", content=text) for text in (best, worst))
                lessons.append((rephrasing(asked(request)), *replies))
        if not lessons:
            raise BadInput(
                "The guide gave every rewrite the same reward, so there is nothing to fit. Check it."
            )
        export_merged(network, await taught(network, "rpo", lessons, self.epochs, job.seed), job.folder)
        return {"corrector": ""}

    async def search(self, job: FitJob, request: Request) -> dict[str, float]:
        """The reward of the prompt, and of each rewrite of it."""
        branches, root, generator = job.branches(request), Node[str](), Random(job.seed)
        texts, rewards = {root.moves: asked(request)}, dict[str, float]()

        def unused(node: Node[str]) -> list[str]:
            return [one for one in self.principles if one not in (*node.moves, *node.children)]

        async def add(moves: tuple[str, ...]) -> None:
            if (text := texts[moves]) not in rewards:
                answer = await branches.ask(asking(branches.request, text))
                rewards[text] = float((await branches.rewards([answer]))[0])
            root.add(moves, rewards[text])

        await add(())
        for _ in range(self.iterations):
            node = root.select(lambda one: bool(unused(one)), self.exploration)
            moves = (*node.moves, *generator.sample(unused(node), min(len(unused(node)), 1)))
            if moves not in texts:
                question = branches.asker.request(
                    _APPLY, {"request": texts[node.moves], "principle": moves[-1]}
                )
                rewrite = await branches.ask(question.but(max_tokens=job.reply_tokens))
                texts[moves] = rewrite.message.content.strip() or texts[node.moves]
            await add(moves)
        return rewards


async def _drafted(job: FitJob) -> list[tuple[Request, Message, Message]]:
    """For each task: the request to correct the model's draft, the right reply, and that draft."""
    solved, template = job.solved(), str(job.decoder["template"])
    drafts = [reply.message for reply in await job.replies([request for request, _ in solved])]
    return [
        (correcting(request, template, draft), right, draft)
        for (request, right), draft in zip(solved, drafts, strict=True)
    ]
