"""Episodes made by hand, for the tests of scorers."""

from coadapt.core.episode import Episode, ToolStep
from coadapt.core.kernel import Outcome, Receipt


def episode(answer="", calls=()):
    outcome = Outcome(status="ok", output="", receipt=Receipt(index=0, leaf="", signature=""))
    steps = tuple(ToolStep(call=call, outcome=outcome) for call in calls)
    return Episode(id="e", candidate="c", task="t", seed=0, answer=answer, steps=steps)
