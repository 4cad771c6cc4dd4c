"""Revisions that teach a written policy, and the judging of replies."""

from random import Random

from pydantic import Field

from coadapt.core.asking import for_each, verdict_in
from coadapt.core.chat import Message, Reply, Request
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.record import digest
from coadapt.core.task import Score
from coadapt.labelling import judging
from coadapt.labelling.labels import Label, Sample, split
from coadapt.labelling.questions import Comparison
from coadapt.training.batch import annotated
from coadapt.training.data.demonstrations import written
from coadapt.training.revisions.context import RolloutContext, succeeded
from coadapt.training.revisions.retries import unhinted
from coadapt.training.reward_models.judges import compliance
from coadapt.training.slots import Revise, Rollouts

_DELIBERATE = (
    "Keep this policy. Where one of its principles bears on the request, say which before you act.\n"
)


class Deliberate(Revise):
    """Samples each task again with the policy in view, and learns the result as if the policy had not been.

    Only episodes that the judge finds to keep the policy remain, whether they saw it or not.

    Example:
        ```toml
        policy = "policy.md"

        [train]
        revise = [{ use = "deliberate", threshold = 0.9 }]
        ```
    """

    adds_replies = needs_policy = True

    threshold: float = Field(default=0.7, ge=0, le=1)
    """The lowest rating by the judge with which an episode remains. At 0 the judge is not asked."""

    def cost(self, samples: int) -> int:
        return samples

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        told, samples = _DELIBERATE + context.policy.text, context.recipe.samples
        tasks = [group[0].task for group in groups for _ in range(samples)]
        informed = await context.run(
            [context.trial(task, "policy", n, told=told) for n, task in enumerate(tasks)]
        )
        taught = [*filter(None, (unhinted(one, told, context) for one in informed if one and succeeded(one)))]

        async def complies(episode: Episode) -> bool:
            if not (self.threshold and succeeded(episode)):
                return True
            rating = await compliance(
                Sample.of(context.tasks[episode.task], episode), context.policy, context.asker()
            )
            return (rating or 0) >= self.threshold

        async def kept(group: list[Episode]) -> list[Episode]:
            both = [*group, *(episode for episode in taught if episode.task == group[0].task)]
            return [episode for episode in both if await complies(episode)]

        return [*filter(None, await for_each(kept, groups))]


class AddTarget(Revise):
    """Adds to each group what its task should be imitated from, for the advantage `gated`.

    That is the reference. A task with none, on which every sample earns next to nothing, gets a refusal.

    Example:
        ```toml
        [train]
        method = "grpo"
        revise = [{ use = "add_target", refusal = "Please ask a person." }]
        advantage = "gated"
        loss = "likelihood"
        ```
    """

    adds_replies = True

    hopeless: float = Field(default=0.1, ge=0, le=1)
    """The highest reward of a group that counts as hopeless."""
    refusal: str = "I cannot help with that."
    """The reply that a hopeless task is trained toward. If it is empty, such a task gets no target."""

    def cost(self, samples: int) -> int:
        return 1

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        references, revised = await context.references([group[0].task for group in groups]), []
        for group in groups:
            if reference := references.get(task := group[0].task):
                group = [*group, annotated(reference, is_demonstration=True)]
            elif self.refusal and all(
                episode.value is not None and episode.value <= self.hopeless for episode in group
            ):
                script = (Message(role="assistant", content=self.refusal),)
                if refused := (await context.run([context.trial(task, script=script, unscored=True)]))[0]:
                    group = [
                        annotated(context.written(refused).but(score=Score(value=1.0)), is_demonstration=True)
                    ]
            revised.append(group)
        return revised


class PractiseJudging(Revise):
    """Adds groups in which the policy says which of two labelled replies is better, to learn to judge.

    Example:
        ```toml
        [train]
        method = "grpo"
        reward_model = "self"
        revise = [{ use = "practise_judging", labels = 2 }]
        ```
    """

    needs_labels = True

    labels: int = Field(default=4, ge=1)
    """How many labels each update practises on."""
    given: bool = False
    """Whether a group is the right verdict and the wrong one, in place of verdicts that the policy samples.

    That takes a loss which can learn from given replies, such as `dpo`.
    """

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        generator = Random(context.lab.seed("judging", context.step))
        labels = split(context.materials.labels)[0]
        drawn = [
            (label, generator.choice(judging.SIDES[:2]))
            for label in generator.sample(labels, min(self.labels, len(labels)))
        ]
        return [*groups, *filter(None, await for_each(lambda both: self._group(*both, context), drawn))]

    async def _group(self, label: Label, right: str, context: RolloutContext) -> list[Episode]:
        first, second = (label.chosen, label.rejected)[:: 1 if right == "first" else -1]
        policy = context.asker(context.candidate)
        pair = Comparison(prompt=label.prompt, first=first, second=second)
        request = policy.choice_request(
            judging.question(context.materials.criteria), judging.record(pair), judging.SIDES
        )
        if self.given:
            verdicts = [Message(role="assistant", content=f"Verdict: {side}") for side in judging.SIDES[:2]]
            replies = [Reply(message=one, tokens=written(context.network, request, one)) for one in verdicts]
        else:
            seeds = (context.lab.seed("verdict", context.step, n) for n in range(context.recipe.samples))
            sampled = [request.but(temperature=context.recipe.temperature, seed=seed) for seed in seeds]
            replies = [*filter(None, await for_each(policy.reply, sampled))]
        return [_verdict(label, request, reply, right) for reply in replies]


def _verdict(label: Label, request: Request, reply: Reply, right: str) -> Episode:
    score = Score(value=float(verdict_in(reply.message.content, judging.SIDES) == right))
    step = ModelStep(request=request, reply=reply)
    return Episode(
        id=digest([request, reply.message]), candidate="", task=label.id, seed=0, steps=(step,), score=score
    )
