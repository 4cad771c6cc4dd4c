"""A chat model as the proposer."""

from dataclasses import dataclass

from coadapt.core.chat import Message, Model, Reply, Request
from coadapt.core.errors import BadRequest, ContextOverflow, InputFlagged, RunFailed
from coadapt.core.lab import Answer, Question
from coadapt.core.reasoning import split_reasoning

TEMPERATURE = 0.7


@dataclass(frozen=True)
class ModelProposer:
    """Answers the search's questions with a chat model."""

    model: Model
    fail_fast: Model
    """The same model with few retries. It gets the connection check, so a wrong address fails quickly."""
    max_tokens: int

    async def __call__(self, question: Question, /) -> Answer:
        greeting = question.step == "greeting"
        request = request_of(question, 16 if greeting else self.max_tokens)
        try:
            reply = await (self.fail_fast if greeting else self.model)(request)
        except InputFlagged as refusal:
            return Answer(finish="flagged", text=str(refusal))
        except BadRequest as refusal:
            if isinstance(refusal, ContextOverflow) and not greeting:
                return Answer(finish="overflow", text=str(refusal))
            raise RunFailed(f"The proposer cannot work: {refusal} Check [proposer].") from None
        return answer_of(reply)


def request_of(question: Question, max_tokens: int) -> Request:
    system = [Message(role="system", content=question.instructions)] if question.instructions else []
    messages = (*system, Message(role="user", content=question.text))
    return Request(messages=messages, max_tokens=max_tokens, temperature=TEMPERATURE, seed=question.seed)


def answer_of(reply: Reply) -> Answer:
    message = reply.message
    text = message.content if message.reasoning else split_reasoning(message.content)[1]
    return Answer(text=text, finish="cut_off" if reply.finish == "length" else "end", usage=reply.usage)
