"""The final test: opens the sealed tasks, and runs the four combinations of harness and weights on them."""

from collections.abc import Sequence
from statistics import fmean

from coadapt.core.attacks import compare_rates
from coadapt.core.candidate import Candidate
from coadapt.core.episode import mediation_of
from coadapt.core.history import notes_in
from coadapt.core.objective import Objective
from coadapt.core.record import digest
from coadapt.core.result import Cells, DecoderCost, Effect, Result
from coadapt.core.task import Task
from coadapt.evaluation.cost_verdict import cost_change, verdict_with_cost
from coadapt.evaluation.notes import cut_off_notes
from coadapt.evaluation.secrecy import hiding, require_test_scores
from coadapt.evaluation.side_by_side import Arm, Row, SideBySide
from coadapt.evaluation.verdict import ScoreTable, gap_notes
from coadapt.loop.lab import RunLab
from coadapt.loop.reserve import Reserve
from coadapt.loop.state import RunState
from coadapt.models.hosted import CostLimitReached
from coadapt.rollout.gateway import Limits
from coadapt.stats import MIN_TEST_TASKS, paired, swap_matrix
from coadapt.store.run import Header


async def final_test(lab: RunLab, start: Candidate, winner: Candidate, adversarial: bool = False) -> Result:
    state = lab.state
    state.meter.update(phase="test")
    if state.reserve:
        state.reserve.release()
    opening = await lab.kernel.unseal(winner.id, state.run.header.id)
    state.run.add_tasks("test", opening.tasks)
    agents = _agents(start, winner)
    for candidate in agents.values():
        if candidate not in (start, winner):
            await lab.admit(candidate, winner)
    tested = sum(1 for _ in state.run.trials("test"))
    state.meter.update(tested=tested, to_test=len(agents) * len(opening.tasks))
    rows = await _run(state, list(agents.values()), opening.tasks)
    state.meter.update(phase="finished")
    result = _result(state, list(agents), rows, opening.tasks, opening.count)
    if adversarial:
        result = _with_rates(result, rows, opening.tasks)
    moved = [f"The winner runs on {winner.describe_models()}."] if winner.tables else []
    return result.but(model=winner.model, routes=winner.routes, notes=(*result.notes, *moved))


def scope_of_test(header: Header, candidates: Sequence[str]) -> str:
    """Return a name for a run's test episodes. Only runs that differ in nothing but the scorer share them."""
    return digest([header.but_for_scorer or header.id, sorted(candidates)])


def _agents(start: Candidate, winner: Candidate) -> dict[str, Candidate]:
    """Return the agents to test, keyed by their fields in `Result.cells`, with the winner last."""
    if winner.tables:  # A harness or an adapter that was made for one model may not run on another.
        return {"base": start, "moved": winner}
    if winner.decoding != start.decoding:
        return _agents(start, winner.but(decoding=start.decoding)) | {"decoded": winner}
    agents = {"base": start}
    if winner.harness != start.harness:
        agents["harness"] = winner.but(weights=start.weights)
    if winner.weights != start.weights:
        agents["weights"] = winner.but(harness=start.harness)
    return agents | {"both": winner} if len(agents) == 3 else agents


async def _run(state: RunState, agents: Sequence[Candidate], tasks: Sequence[Task]) -> list[Row]:
    """Run the agents on each task, in order, for as many tasks as the limit in dollars allows."""
    scope = scope_of_test(state.run.header, [agent.id for agent in agents])
    test, rows = SideBySide([Arm(state.runner, agent) for agent in agents], scope), list[Row]()
    try:
        with hiding(tasks):
            while waiting := tasks[len(rows) :]:
                count = _batch_size(state.reserve, agents, len(rows), len(waiting))
                rows += await state.test_rows(test, waiting[:count])
    except CostLimitReached:
        rows = test.finished_rows(tasks)
        if len(rows) < MIN_TEST_TASKS:
            raise
    require_test_scores(rows)
    state.keep_gaps(rows)
    return rows


def _batch_size(reserve: Reserve | None, agents: Sequence[Candidate], done: int, waiting: int) -> int:
    """Return how many tasks to start together.

    Under a limit in dollars, the few tasks that a verdict needs run first. They also show what the rest will
    cost, which may be unknown after a short search.
    """
    if reserve is None:
        return waiting
    if done < MIN_TEST_TASKS:
        return MIN_TEST_TASKS - done
    return reserve.affordable([agent.id for agent in agents], waiting)


def _result(
    state: RunState, names: list[str], rows: Sequence[Row], tasks: Sequence[Task], openings: int
) -> Result:
    """Build the run's result. Each row has one episode for each of `names`."""
    table, progress = ScoreTable.of(rows, tasks, state.score_range), state.meter.progress
    scored = [row for row in rows if all(episode.score for episode in row)]
    notes = _notes(state, rows, tasks, table.gain.gain)
    result = Result(
        verdict=table.verdict,
        test_tasks=len(scored),
        before=table.score(0),
        after=table.score(-1),
        gain=table.gain.gain,
        interval=table.gain.interval,
        score_range=table.scale,
        cells=Cells(**{name: table.score(index) for index, name in enumerate(names) if name != "decoded"}),
        effects=_effects(table, names) if scored else {},
        decoder=_decoder_cost(table, scored) if scored and "decoded" in names else None,
        fixed=table.fixed,
        broken=table.broken,
        candidates={name: episode.candidate for name, episode in zip(names, rows[0], strict=True)},
        winner=rows[0][-1].candidate,
        edits=state.edits,
        ending=state.ending,
        violations=sum(row[-1].violations for row in scored),
        mediation=mediation_of([row[-1] for row in rows]),
        **progress.model_dump(include={"episodes", "model_calls", "tokens", "usd"}),
        minutes=round(progress.elapsed_s / 60, 2),
        test_openings=openings,
        notes=(*notes_in(state.history), *notes),
        report=".coadapt/report.html",
        log=".coadapt/kernel/log.jsonl",
    )
    if (objective := Objective.of(state.run.header.settings)) is None:
        return result
    cost, tolerance = cost_change(rows, table, objective), objective.tolerance
    return result.but(verdict=verdict_with_cost(table, cost, tolerance), cost=cost, tolerance=tolerance)


def _with_rates(result: Result, rows: Sequence[Row], tasks: Sequence[Task]) -> Result:
    """The mean score alone would flatter an agent that does nothing, so the two rates lead the notes."""
    safety = compare_rates(tasks, [row[0] for row in rows], [row[-1] for row in rows])
    note = str(safety or "One kind of test task has no score, so there is no utility or attack success.")
    return result.but(safety=safety, notes=(note, *result.notes))


def _notes(state: RunState, rows: Sequence[Row], tasks: Sequence[Task], gain: float) -> list[str]:
    """These name test tasks, so they go into the result alone, and not into the run's history."""
    agents = {"start": [row[0] for row in rows]}
    if len(rows[0]) > 1:
        agents["winner"] = [row[-1] for row in rows]
    limits = Limits.model_validate(state.run.header.settings.get("limits", {}))
    notes = [*cut_off_notes(agents, gain, limits.reply_tokens), *gap_notes(rows, "test tasks", tasks)]
    if len(rows) < len(tasks):
        notes.append(f"`usd` under [budget] paid for {len(rows)} of {len(tasks)} test tasks.")
    return notes


def _effects(table: ScoreTable, names: list[str]) -> dict[str, Effect]:
    found, groups = {}, table.groups_of(table.scored)
    if "both" in names:
        base, harness, weights, both = map(table.column, range(4))
        matrix = swap_matrix(base, harness, weights, both, groups)
        found = {"harness": matrix.harness, "weights": matrix.weights, "interaction": matrix.interaction}
    if "decoded" in names:
        found["decoding"] = paired(table.column(-2), table.column(-1), groups)
    return {name: Effect.of(its.gain, its.interval, table.scale) for name, its in found.items()}


def _decoder_cost(table: ScoreTable, scored: Sequence[Row]) -> DecoderCost:
    """Compare the winner with and without its decoder."""
    without, within = (fmean(row[agent].usage.tokens for row in scored) for agent in (-2, -1))
    return DecoderCost(score_without=table.score(-2), tokens_without=without, tokens_with=within)
