"""Students and judges that follow scripts, and whose replies have real tokens."""

from dataclasses import dataclass

from coadapt.core.chat import Message, Reply, Request, ToolCall
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Score
from coadapt.rollout.script import Scripted
from coadapt.training.data.demonstrations import written


@dataclass
class Speaker:
    """A back end that says `respond(request)`, with the tokens of a plain sample."""

    network: object
    respond: object
    abilities: frozenset = frozenset()

    def model(self, weights=None):
        async def reply(request):
            message = Message(role="assistant", content=self.respond(request))
            return Reply(message=message, tokens=written(self.network, request, message).but(shaped=False))

        return reply


def errand(network, choose):
    """A player of three turns, in which the calls `a` and `b` and then the answer "yes" are right."""
    right = [Message(role="assistant", calls=(ToolCall(name=name),)) for name in "ab"]
    right.append(Message(role="assistant", content="yes"))

    async def student(request):
        message = choose(len(request.messages) // 2, right)
        return Reply(message=message, tokens=written(network, request, message).but(shaped=False))

    async def play(trial, name, seed):
        model = Scripted(iter(right if trial.guided else trial.script), student)
        messages, steps = (Message(role="user", content="Go."),), []
        for _ in range(3):
            reply = await model(request := Request(messages=messages))
            steps.append(ModelStep(request=request, reply=reply))
            messages += (reply.message, Message(role="user", content="ok"))
        score = Score(value=float([step.reply.message for step in steps] == right))
        return Episode(id=name, candidate="", task="t", seed=seed, steps=tuple(steps), score=score)

    return play
