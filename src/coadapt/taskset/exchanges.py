"""Turns an exchange and its feedback into a task."""

from pydantic import JsonValue

from coadapt.core.record import JsonObject
from coadapt.core.task import Recorded, Task
from coadapt.core.traffic import Exchange, Rated, task_asking
from coadapt.taskset.chats import reference_of


def task_of_exchange(rated: Rated, trusts_unrated: bool = False) -> Task:
    """The reference is the right answer if one was given, or else the reply if that was approved.

    A reply that was not approved goes to `extra["rejected"]`, and a comment to `extra["comment"]`. With
    `trusts_unrated`, a reply with no score counts as approved, as in any file of logged chats.
    """
    exchange, feedback, number = rated
    reply, extra = reply_of(exchange), JsonObject()
    is_approved = feedback.approves or (trusts_unrated and feedback.score is None)
    reference = reply if feedback.reference is None and is_approved else feedback.reference
    if feedback.score is not None and not feedback.approves:
        extra["rejected"] = reply
    if feedback.comment:
        extra["comment"] = feedback.comment
    recorded = Recorded(calls=exchange.calls, is_model_call=exchange.is_model_call, is_logged=number > 0)
    task = task_asking(exchange.id, exchange.messages, exchange.tools)
    return task.but(reference=reference, extra=extra, group=exchange.group, recorded=recorded)


def reply_of(exchange: Exchange) -> JsonValue:
    """The reply, in the form of a reference."""
    return reference_of((exchange.reply,), declared=True)
