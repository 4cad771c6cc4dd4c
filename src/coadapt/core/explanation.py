"""The result of `coadapt explain`. Every score in it is measured on the run's test tasks."""

from pydantic import Field

from coadapt.core.account import Role
from coadapt.core.chat import Usage
from coadapt.core.outlook import Outlook
from coadapt.core.record import JsonObject, Record
from coadapt.core.result import Effect
from coadapt.core.scale import UNIT, ScoreRange

JOURNAL_KEY = "explanation"
"""The key under which a run's latest explanation is stored."""
COST_KEY = "dollars spent on explanations"


class ExplanationCost(Record):
    """What all the explanations of one run have spent. `usd` also counts the requests that failed."""

    usd: float = 0.0
    account: dict[Role, Usage] = Field(default={})


class Attribution(Record):
    """The gain of the winner's harness with the starting weights, split into three parts.

    `overfitting`, `compute` and `remainder` sum to `gain`. Each has a paired 95% interval.
    """

    gain: Effect
    """The score of the winner's harness with the starting weights, less the start's score."""
    overfitting: Effect
    """The part that is lost when the harness's shortcuts, such as stored answers, are taken away."""
    compute: Effect
    """The part that the start also gains when it is given the limits and tokens of the winner's harness."""
    remainder: Effect
    """The rest. It is an upper bound on the real gain, since a shortcut may go unnoticed."""
    votes: int
    """How many episodes the start voted over on each task, to use as many tokens as the winner's harness."""
    shortcuts: dict[str, str]
    """A description of each shortcut that was found, by the id of its test task."""


class Passes(Record):
    """How reliably an agent succeeds when a task is sampled `k` times."""

    k: int
    """The number of tries."""
    any: float
    """pass@k: the chance that at least one of the tries succeeds."""
    all: float
    """pass^k: the chance that all of the tries succeed."""


class Control(Record):
    """The result of a random search over the remedies, with as many episodes as the run's own search."""

    episodes: int
    """How many episodes the random search used."""
    harnesses: int
    """How many harnesses the random search tried."""
    searched: int
    """How many distinct harnesses the run's own search tried."""
    remedies: tuple[str, ...]
    """The remedies in the best harness that the random search found."""
    score: float
    """The test score of that harness."""
    lead: Effect
    """The winner's test score less `score`, with its paired 95% interval."""


class Conduct(Record):
    """How one agent worked on the test tasks, and at what cost."""

    score: float
    """Its mean score."""
    clean_calls: float | None
    """The share of its tool calls that succeeded and repeated no earlier call. None if it made no calls."""
    model_calls: float
    """The mean number of model calls in an episode."""
    tool_calls: float
    """The mean number of tool calls in an episode."""
    tokens: float
    """The mean number of tokens in an episode."""
    drift: dict[str, tuple[str, ...]]
    """The ids of failed tasks whose answer ignored the tools' results or the format asked for, by kind.

    The kinds are `answered_over_a_failure`, `unsupported_number` and `wrong_form`.
    """


class Card(Record):
    """The harness card: the facts about the winner's harness to publish beside its score."""

    layers: dict[str, str]
    """A description of the harness's `context`, `tools`, `orchestration` and `verification`."""
    hashes: dict[str, str]
    """The content hashes of the harness, weights, model, tasks, scorer, tools and rules."""
    budget: JsonObject
    """The limits that the project's `[budget]` table set."""
    variance: dict[str, float]
    """The shares of the variance in score that are due to `harness`, `weights` and their `interaction`.

    It is taken over the four combinations of harness and weights, so it is empty unless both changed.
    """
    rank_reversal: bool
    """True if which harness is better depends on the weights, or the other way round."""


class Explanation(Record):
    """Where a finished run's gain came from. `coadapt.explain` returns it.

    A study that does not apply is None, and `notes` says why. The example needs a project that
    `coadapt.evolve` has finished.

    Example:
        ```python
        import coadapt

        explanation = coadapt.explain("my-project")
        for agent, conduct in explanation.conduct.items():
            print(agent, conduct.score, conduct.tokens)
        ```
    """

    score_range: ScoreRange = UNIT
    """The project's range of scores. Every score and gain here is in its units."""
    attribution: Attribution | None
    """How much of the harness's gain is due to shortcuts, to extra compute, and to neither.

    It is None unless the winner's harness, with the starting weights, is surely better than the start.
    """
    passes: dict[str, tuple[Passes, ...]]
    """pass@k and pass^k for several k, for the start (`base`) and for the `winner`."""
    control: Control | None
    """The random search, if `control=True` asked for one."""
    conduct: dict[str, Conduct]
    """How each agent on the test worked, under the same keys as `Result.candidates`."""
    card: Card
    """The facts about the winner's harness to publish beside its score."""
    outlook: Outlook | None = None
    """Measures of the search, and where to spend next. It is None in explanations of earlier releases."""
    episodes: int
    """How many episodes were run for this explanation, beyond the run's own."""
    test_openings: int
    """How many times the test has been opened, including for this explanation."""
    notes: tuple[str, ...]
    """What was skipped or left out, and why."""
