"""Say where a finished run's gain came from."""

import logging
from dataclasses import replace

from coadapt.api.status import lineage
from coadapt.core.errors import BadInput
from coadapt.core.explanation import JOURNAL_KEY, Explanation
from coadapt.core.record import digest
from coadapt.core.result import Result
from coadapt.evaluation.attribution.scores import Reruns
from coadapt.evaluation.attribution.study import Study
from coadapt.models.hosted import CostLimit
from coadapt.pages.html import write_report
from coadapt.project.choosing import choose_run, short
from coadapt.project.fingerprint import Fingerprint, changes
from coadapt.project.inventory import Inventory
from coadapt.project.sealing import seal
from coadapt.project.value import PathLike, Project, store_of
from coadapt.runtime.cluster import conditions_of
from coadapt.runtime.runtime import EPISODES_AT_ONCE, Runtime, open_runtime, wait_for
from coadapt.runtime.scoring import open_scoring
from coadapt.store.database import Store, read_store, write_store
from coadapt.store.run import Run

MAX_SAMPLES = 256
_SPENT = "dollars spent on explanations"

logger = logging.getLogger(__name__)


def explain(
    folder: PathLike = ".", *, samples: int = 4, control: bool = False, run: str | None = None
) -> Explanation:
    """Study a run's result on its test, which counts as one more opening, and add it to the run's report.

    By default the run is the latest that finished.
    `samples` is the number of sampled episodes of each task, for pass@k. `control` also runs a random search
    on as many episodes as the run had. Called again with the same arguments, it runs no episode twice.
    """
    if type(samples) is not int or not 0 <= samples <= MAX_SAMPLES:
        raise BadInput(f"`samples` is a whole number from 0 to {MAX_SAMPLES}, not {samples!r}.")
    with read_store(store_of(folder)) as store:
        _finished(store, run)
    project = Project.read(folder)
    if control and project.settings.agent:
        raise BadInput("The control searches over coadapt's own harness, not a program's. Leave it out.")
    # No edit is written here, so a proposer need not be within reach.
    return wait_for(
        _explain(replace(project, settings=project.settings.but(proposer=None)), run, samples, control)
    )


async def _explain(project: Project, name: str | None, samples: int, control: bool) -> Explanation:
    project, splits = seal(project)
    async with open_scoring(project, splits.tasks) as scoring:
        with write_store(store_of(project.root)) as store:
            run, result = _finished(store, name)
            files = Fingerprint(Inventory(project))
            now = conditions_of(project, scoring) | files.versions | {"tasks": digest(splits.but(notes=()))}
            _check_unchanged(run, now)
            study = Study.read(store, run, result, splits)
            earlier_usd = (run.recall(_SPENT) or {}).get("usd")
            cost_limit = CostLimit(project.settings.budget.usd, result.usd + _number(earlier_usd))
            record = cost_limit.recorded_by(
                lambda: run.remember(_SPENT, {"usd": cost_limit.committed_usd - result.usd})
            )
            with record, files.running():
                async with open_runtime(project, store, scoring, cost_limit) as runtime:
                    # Sampled episodes are to be judged as the test was, not rewarded as in training.
                    runner = replace(runtime.runner, reward=None)
                    seed = project.settings.seed
                    reruns = Reruns(store, runner.kernel, runner, run.header.id, seed, EPISODES_AT_ONCE)
                    explanation = await _conduct(study, reruns, runtime, samples, control)
            run.remember(JOURNAL_KEY, explanation.model_dump(mode="json"))
            write_report(store, run)
            return explanation


async def _conduct(
    study: Study, reruns: Reruns, runtime: Runtime, samples: int, control: bool
) -> Explanation:
    rival = None
    if control:
        logger.info("Searching at random, on as many episodes as the run had.")
        rival = await study.search_at_random(reruns, runtime.runner.backend.abilities)
    logger.info(
        f"Studying {len(study.tasks)} test tasks, with {samples} sampled episodes of each for an agent."
    )
    edits = [edit for born in lineage(study.run, study.result.winner) for edit in born.edits]
    return await study.explain(reruns, edits, samples, rival)


def _finished(store: Store, name: str | None) -> tuple[Run, Result]:
    run = choose_run(store, name)
    if (result := run.result()) is None:
        raise BadInput(
            f"Run {short(run.header.id)} has no verdict, so its test stays sealed. "
            "Finish it with `coadapt evolve`."
        )
    return run, result


def _check_unchanged(run: Run, versions: dict[str, str]) -> None:
    if changed := changes(run.header.inputs, versions):
        raise BadInput(
            f"Changed since the run: {', '.join(changed)}. New episodes could not be compared with its own. "
            "Undo that, or run `coadapt evolve` again."
        )


def _number(value: object) -> float:
    return value if isinstance(value, int | float) else 0.0
