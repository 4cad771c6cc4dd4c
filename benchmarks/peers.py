"""coadapt against GEPA and DSPy, with the same models, splits, scorer and rollouts. See docs/benchmarks.md.

Each cell, one system on one task set, is stored under --work. The same command resumes.
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from comparison import with_coadapt
from comparison.arena import open_arena
from comparison.design import Cell, Design
from comparison.serving import serve
from comparison.sets import SETS, write_project
from comparison.table import HALF, OURS, PEERS, TRAINED, render, summarise

from coadapt.core.errors import BadInput, CoadaptError
from coadapt.core.part import validate
from coadapt.core.record import digest

OPTIMISERS = {
    "gepa": ("gepa", "optimise"),
    "bootstrap": ("dspy", "bootstrap"),
    "random-search": ("dspy", "random_search"),
    "knn": ("dspy", "nearest"),
    "mipro": ("dspy", "mipro"),
}
"""Each peer's package, and its function in `comparison.with_<package>`."""


def run_peers(cells: list[Path], design: Design, work: Path) -> None:
    """All at once: much of a peer's search is one request after another, and the engine batches them."""
    # DSPy would otherwise fetch a price list, and keep a cache in the user's home. GEPA sends nothing.
    os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "true", "DSPY_CACHEDIR": str(work / "dspy")}
    packages = {OPTIMISERS[cell.stem][0] for cell in cells}
    if absent := [package for package in packages if not find_spec(package)]:
        raise BadInput(f"{absent[0]} is not installed. Run: pip install -e '.[peers]'")
    modules = {package: import_module(f"comparison.with_{package}") for package in packages}
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serve(design, work)) as urls:
        if "dspy" in modules:
            modules["dspy"].configure(urls)

        def run(cell: Path) -> None:
            package, function = OPTIMISERS[cell.stem]
            with open_arena(cell.parent, portal) as arena:
                keep(cell, getattr(modules[package], function)(arena, urls, design))

        with ThreadPoolExecutor(len(cells)) as threads:
            list(threads.map(run, cells))


def run_missing(options: argparse.Namespace, design: Design, root: Path) -> None:
    systems = dict.fromkeys([*options.systems, *([TRAINED] if options.weights else [])])
    cells = [root / name / f"{system}.json" for name in options.sets for system in systems]
    missing = [cell for cell in dict.fromkeys(cells) if not cell.exists()]
    for cell in missing:
        write_project(cell.parent.name, options.data, cell.parent, design)
    if peers := [cell for cell in missing if cell.stem in PEERS]:
        run_peers(peers, design, options.work)
    for cell in (cell for cell in missing if cell not in peers):
        given = design.but(rollouts=design.rollouts // 2) if cell.stem == HALF else design
        keep(cell, with_coadapt.evolve(cell.parent, given, only=None if cell.stem == TRAINED else "harness"))


def keep(path: Path, cell: Cell) -> None:
    path.write_text(cell.model_dump_json(indent=1))
    print(f"Finished {path.stem} on {path.parent.name}.")


def stored(root: Path) -> dict[str, dict[str, Cell]]:
    files = {name: [root / name / f"{s}.json" for s in (*PEERS, HALF, OURS, TRAINED)] for name in SETS}
    return {
        name: {path.stem: Cell.model_validate_json(path.read_text()) for path in paths if path.exists()}
        for name, paths in files.items()
    }


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    systems = [*PEERS, HALF, OURS]
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds BFCL and Banking77")
    parser.add_argument("--work", type=Path, default=Path(".peers"), help="where cells are stored")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--systems", nargs="*", choices=systems, default=systems)
    parser.add_argument("--weights", action="store_true", help="also evolve harness and weights (slow)")
    parser.add_argument(
        "--rehearse", action="store_true", help="hold out spare validation tasks, not the test"
    )
    parser.add_argument("--json", action="store_true")
    for name, default in Design():
        if name != "rehearse":
            parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    return parser.parse_args()


def main() -> None:
    options = read_options()
    try:
        design = validate(
            Design, {name: getattr(options, name) for name in Design.model_fields}, "The options"
        )
        root = options.work / digest(design.model_dump())[:12]
        with redirect_stdout(sys.stderr):
            run_missing(options, design, root)
    except CoadaptError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    summary = summarise(stored(root)) | {"design": design.model_dump()}
    print(json.dumps(summary, indent=1) if options.json else render(summary))


if __name__ == "__main__":
    main()
