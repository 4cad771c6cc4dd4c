"""Revisions that start episodes from the middle of others."""

from collections import defaultdict

from pydantic import Field, FiniteFloat

from coadapt.core.chat import Message
from coadapt.core.episode import Episode
from coadapt.core.forks import replayable, script_of
from coadapt.core.tree_search import Node
from coadapt.training.batch import annotated
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.slots import Revise, Rollouts


class Tree(Revise):
    """Grows a search tree over each task's replies, and adds the forks that grow it to the task's group.

    A fork starts at the state that UCT picks: the first on its way down that has had fewer than `width`
    visits. Each episode is marked with the mean score through the state at which it starts, for
    the advantage `staged`. A task's tree is kept from one update to the next.

    Example:
        ```toml
        [train]
        method = "tree-opo"
        revise = [{ use = "tree", forks = 8 }]
        ```
    """

    forks: int = Field(default=4, ge=1, le=256)
    """The number of forks of each task in an update."""
    width: int = Field(default=2, ge=1)
    """How often a state is tried before the search goes deeper."""
    exploration: FiniteFloat = Field(default=1.0, ge=0)
    """UCT's constant."""

    def cost(self, samples: int) -> int:
        return self.forks

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        trees: dict[str, _Tree] = context.memory.setdefault("trees", defaultdict(_Tree))
        started = {group[0].task: [(one, trees[one.task].root) for one in group] for group in groups}
        for episode, _ in (pair for pairs in started.values() for pair in pairs):
            trees[episode.task].add(episode, context)
        for number in range(self.forks):
            nodes = {task: trees[task].select(self.width, self.exploration) for task in started}
            trials = [
                context.trial(task, "fork", number, script=trees[task].script(n)) for task, n in nodes.items()
            ]
            for fork in filter(None, await context.run(trials)):
                trees[fork.task].add(fork, context)
                started[fork.task].append((fork, nodes[fork.task]))
        return [[annotated(one, start_value=node.mean) for one, node in pairs] for pairs in started.values()]


class Resume(Revise):
    """Lets the episodes that were paused at the end of their `window` go on, under the present weights.

    Each becomes a group of its own. One that has made a call with outside effects is not taken up again.

    Example:
        ```toml
        [train]
        method = "ppo"
        window = 4
        revise = ["resume"]
        ```
    """

    def cost(self, samples: int) -> int:
        return samples

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        trials = [
            context.trial(
                one.task,
                "resume",
                n,
                script=script_of(one, len(one.model_steps)),
                window=context.recipe.window,
            )
            for n, one in enumerate(context.memory.get("paused", ()))
        ]
        groups = [*groups, *([episode] for episode in await context.run(trials) if episode)]
        paused = [episode for group in groups for episode in group if episode.stop == "paused"]
        context.memory["paused"] = [
            e for e in paused if replayable(e, context.lab.acts_outside) == len(e.model_steps)
        ]
        if len(context.memory["paused"]) < len(paused):
            context.lab.note("Episodes that were paused after a call with outside effects do not go on.")
        return groups


class _Tree:
    """The states of one task from which a fork may start. A move is a reply, as JSON."""

    def __init__(self) -> None:
        self.root = Node[str]()

    def add(self, episode: Episode, context: RolloutContext) -> None:
        if episode.value is not None:
            replies = min(replayable(episode, context.lab.acts_outside), len(episode.model_steps) - 1)
            self.root.add((one.model_dump_json() for one in script_of(episode, replies)), episode.value)

    def select(self, width: int, exploration: float) -> Node[str]:
        return self.root.select(lambda node: node.visits < width, exploration)

    @staticmethod
    def script(node: Node[str]) -> tuple[Message, ...]:
        return tuple(map(Message.model_validate_json, node.moves))
