"""Applies stop strings to a reply that was written without them."""

from coadapt.core.chat import Reply


def cut_at_stop(reply: Reply, stops: tuple[str, ...]) -> Reply:
    content = reply.message.content
    found = [(content.index(stop), stop) for stop in stops if stop and stop in content]
    if not found:
        return reply
    end, stop = min(found)
    return reply.but(
        message=reply.message.but(content=content[:end], calls=()), finish="stop", stop_string=stop
    )
