"""An episode as the trainer reads it: the positions at which the model had a choice of token."""

import math
from bisect import bisect, bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from coadapt.core.chat import Gates, Tokens
from coadapt.models.local.grammar import masks
from coadapt.models.local.network import Network
from coadapt.training.compute.tree import Ids, shared_length

_KEPT_FOR_EACH_REPEATED = 16


class TokenChoice(NamedTuple):
    """A `token` that was drawn after the input at `position`, from `options` possible tokens.

    `allowed` is the grammar's mask as packed bits, and is empty if there was no grammar. `column` is the
    token's index among all the reply tokens of its episode.
    """

    position: int
    column: int
    token: int
    options: int
    allowed: bytes
    logp_sampled: float


@dataclass(frozen=True, eq=False)
class ReplyTrace:
    """One reply. `inputs` stops at the last choice, since nothing is learned from what follows it."""

    inputs: Ids
    choices: list[TokenChoice]
    temperature: float
    shaped: bool
    gates: Gates = ()


Trace = tuple[ReplyTrace, ...]


class Tracer:
    """Turns an episode's replies into a `Trace`. It computes each distinct reply's grammar masks once."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._masks: dict[tuple[str, Ids], list[tuple[int, bytes]]] = {}
        self._interned: dict[bytes, bytes] = {}

    def __call__(self, turns: Sequence[Tokens], gates: Gates = ()) -> Trace:
        replies, column = [], 0
        for turn in turns:
            start, sampled = len(turn.prompt) - 1, turn.logp_sampled or (0.0,) * len(turn.reply)
            choices = [
                TokenChoice(
                    start + index, column + index, turn.reply[index], options, allowed, sampled[index]
                )
                for index, (options, allowed) in enumerate(self._options(turn))
                if options > 1
            ]
            if choices:
                inputs = (turn.prompt + turn.reply)[: choices[-1].position + 1]
                replies.append(ReplyTrace(inputs, choices, turn.temperature or 1.0, turn.shaped, gates))
            column += len(turn.reply)
        return tuple(replies)

    def _options(self, turn: Tokens) -> list[tuple[int, bytes]]:
        if turn.grammar is None:
            return [(self._network.vocabulary, b"")] * len(turn.reply)
        key = (turn.grammar, turn.reply)
        if key not in self._masks:
            rows = masks(self._network, *key).numpy()
            packed = ((int(np.count_nonzero(row)), np.packbits(row).tobytes()) for row in rows)
            self._masks[key] = [(count, self._interned.setdefault(bits, bits)) for count, bits in packed]
        return self._masks[key]


def with_rivals(trace: Trace, rivals: Sequence[Sequence[int]]) -> Trace:
    """The trace with further tokens to score at each choice: `rivals[column]`, in the columns after its own.

    A rival of -1 stands for none, and the choice's own token takes its place.
    """
    return tuple(
        replace(
            reply,
            choices=[
                one._replace(column=one.column * (len(rivals[0]) + 1) + n, token=one.token if id < 0 else id)
                for one in reply.choices
                for n, id in enumerate([-1, *rivals[one.column]])
            ],
        )
        for reply in trace
    )


def common_prefix(traces: Sequence[Trace]) -> Ids:
    """The input tokens that all the replies start with, up to the first position that had a choice."""
    replies = [reply for trace in traces for reply in trace]
    first, last = min(reply.inputs for reply in replies), max(reply.inputs for reply in replies)
    return first[: min(shared_length(first, last), *(reply.choices[0].position for reply in replies))]


def sides(traces: Sequence[Trace], short_context: int) -> list[list[tuple[int, ReplyTrace]]]:
    """The replies with their rows, cut in two where they pass `short_context`. An empty side is left out.

    Under LongRoPE, a choice after more tokens than that saw all of them with other angles.
    """
    short, long = [], []
    for row, trace in enumerate(traces):
        for reply in trace:
            cut = bisect_left(reply.choices, short_context, key=lambda choice: choice.position)
            if early := reply.choices[:cut]:
                short.append(
                    (row, replace(reply, inputs=reply.inputs[: early[-1].position + 1], choices=early))
                )
            if late := reply.choices[cut:]:
                long.append((row, replace(reply, choices=late)))
    return [side for side in (short, long) if side]


def split(
    traces: Sequence[Trace], max_tokens: float, shared: bool, prefix: int = 0, enough: float = math.inf
) -> tuple[list[list[int]], list[int]]:
    """Split `traces` into micro-batches of at most `max_tokens`. Return each one's indices, and its tokens.

    Neighbours in sorted order share the longest prefixes, so they stay together. An episode is never divided,
    even if it is too large on its own. The first `prefix` tokens are not counted. A micro-batch with `enough`
    tokens ends where the next one would repeat few of them.

    Unless prefixes are `shared` in memory, the limit is on the sequences side by side, padded to the longest.
    An episode that exceeds it is then given that size.
    """
    batches: list[list[int]] = []
    sizes: list[int] = []
    held: list[Ids] = []
    rows = longest = 0
    for index in sorted(range(len(traces)), key=lambda index: [reply.inputs for reply in traces[index]]):
        own: list[Ids] = []
        added, alone = _insert(held, traces[index]), _insert(own, traces[index]) - prefix
        size, leaves, length = sizes[-1] if sizes else 0, 0 if shared else _leaves(own), max(map(len, own))
        rows, longest = rows + (leaves if added else 0), max(longest, length)
        full = added and max(size + added, rows * longest) > max_tokens
        if not batches or full or size >= max(enough, _KEPT_FOR_EACH_REPEATED * (alone - added)):
            held, rows, longest = own, leaves, length
            added = max(alone, rows * longest) if rows * longest > max_tokens else alone
            batches.append([])
            sizes.append(0)
        batches[-1].append(index)
        sizes[-1] += added
    return batches, sizes


def _insert(held: list[Ids], trace: Trace) -> int:
    """Put a trace's inputs into a sorted list, and count the tokens that this adds."""
    added = 0
    for inputs in (reply.inputs for reply in trace):
        at = bisect(held, inputs)
        near = held[max(at - 1, 0) : at + 1]
        added += len(inputs) - max((shared_length(other, inputs) for other in near), default=0)
        held.insert(at, inputs)
    return added


def _leaves(ordered: list[Ids]) -> int:
    """How many of the sorted sequences no other extends."""
    return 1 + sum(later[: len(earlier)] != earlier for earlier, later in pairwise(ordered))
