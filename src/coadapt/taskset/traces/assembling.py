"""Makes one exchange of the spans of a trace."""

from collections.abc import Iterator, Sequence

from coadapt.core.chat import MadeCall, Message
from coadapt.core.text import as_text
from coadapt.core.traffic import Exchange
from coadapt.taskset.documents import embedded
from coadapt.taskset.schemas import read_tools
from coadapt.taskset.traces.payloads import chat_in, reply_in
from coadapt.taskset.traces.spans import Span


def exchange_of(spans: Sequence[Span]) -> Exchange | None:
    """The request and the reply are the whole agent's where it shows them, and else its last model call's."""
    spans = sorted(spans, key=lambda span: span.time_s)
    agents, models = ([span for span in spans if span.kind == kind] for kind in ("agent", "model"))
    telling = [*agents, *models[-1:]]
    asking, chat = next(((one, its) for one in telling if (its := chat_in(one.input, one.where))), (None, ()))
    reply = next(
        (said for one in telling if not one.failed and (said := reply_in(one.output, one.where))), None
    )
    if asking is None or reply is None:
        return None
    end = 1 + max(index for index, message in enumerate(chat) if message.role == "user")
    calls = [*map(_made, (span for span in spans if span.kind == "tool"))] or [*_made_in(chat[end:])]
    return Exchange(
        id=asking.trace,
        time_s=spans[0].time_s,
        messages=chat[:end],
        # Tools that were run belong to the agent. Those that the reply calls were the client's to run.
        tools=read_tools(models[-1].tools, models[-1].where) if models and (reply.calls or not calls) else (),
        reply=reply,
        calls=tuple(calls),
        user=next((span.user for span in spans if span.user), ""),
        conversation=next((span.conversation for span in spans if span.conversation), ""),
        is_model_call=asking.kind == "model" and end == len(chat),
    )


def _made(span: Span) -> MadeCall:
    match arguments := embedded(span.input, span.where):
        case {"args": [], "kwargs": dict(named)}:
            arguments = named
        case {"input": str(text), **rest} if not rest and isinstance(inner := embedded(text, ""), dict):
            arguments = inner
    match output := span.output:
        case {"output": {"content": result}} | {"output": result}:
            output = result
    return MadeCall(
        name=span.name,
        arguments=arguments if isinstance(arguments, dict) else {},
        status="error" if span.failed else "ok",
        output="" if output is None else as_text(output),
    )


def _made_in(work: Sequence[Message]) -> Iterator[MadeCall]:
    results = {message.call_id: message.content for message in work if message.role == "tool"}
    for call in (call for message in work for call in message.calls):
        if call.id in results and isinstance(call.arguments, dict):
            yield MadeCall(name=call.name, arguments=call.arguments, output=results[call.id])
