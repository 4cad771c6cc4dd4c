"""The starting harness, and the building blocks that remedies add to it.

A block is a Python file. `graft` merges it into a module of the harness: the block's definitions replace
those of the same names, and the others are added. The result is ordinary code, and the change is an ordinary
diff. A block imports the names that it relies on from the module, or from another block. To wrap a function
`f`, it imports `f as _bare_f`, and the module's own definition is kept under that name. A later block that
replaces `f` then replaces `_bare_f`, so that the wrapper stays.
"""

import ast
import re
import sys
from collections.abc import Collection
from functools import lru_cache
from importlib.resources import files

from coadapt.core.candidate import Harness
from coadapt.tailor.remedies.seeds import Kind, seed_files

_SEED = files("coadapt_guest") / "seed-harness"
_BLOCKS = files("coadapt_guest") / "building-blocks"


def seed_harness(kinds: Collection[Kind] = ()) -> Harness:
    """The harness that a project with these kinds of environment starts from."""
    paths = [path for path in _SEED.iterdir() if path.is_file() and path.name != "host.py"]
    return Harness(files={path.name: path.read_text(encoding="utf-8") for path in paths} | seed_files(kinds))


def suited(harness: Harness, kinds: Collection[Kind]) -> Harness:
    """`harness`, with the prompt and the settings for these kinds in place of the plain seed's.

    `init` writes the plain seed before the project file names any environment. An edited file is kept.
    """
    plain, files = seed_harness().files, seed_files(kinds)
    return harness.with_files({name: files[name] for name in files if harness.files.get(name) == plain[name]})


def answers_verbatim(harness: Harness) -> bool:
    """Whether the harness still gets its answer as the seed does: from one model call, with no change."""
    seed = seed_harness().files
    asks = sum(text.count("host.ask") for name, text in harness.files.items() if name.endswith(".py"))
    answering = {"agent.py": ["solve"], "action.py": ["decide", "propose"], "planning.py": ["final_answer"]}
    try:
        return asks == 1 and all(
            ast.dump(_definitions(harness.files[path])[name]) == ast.dump(_definitions(seed[path])[name])
            for path, names in answering.items()
            for name in names
        )
    except (KeyError, SyntaxError):
        return False


@lru_cache(1)
def library_text() -> str:
    """The code of all the blocks."""
    return "\n".join(path.read_text(encoding="utf-8") for path in _BLOCKS.iterdir() if path.is_file())


def standalone_host() -> str:
    """A `host.py` under which a harness runs without coadapt."""
    return (_SEED / "host.py").read_text(encoding="utf-8")


def graft(harness: Harness, module: str, *blocks: str) -> Harness:
    """Merge the blocks into one module. Nothing changes if the module lacks a name that they need."""
    source = _grafted(harness.files.get(f"{module}.py", ""), module, blocks)
    return harness if source is None else harness.with_files({f"{module}.py": source})


@lru_cache(maxsize=256)
def _grafted(source: str, module: str, blocks: tuple[str, ...]) -> str | None:
    for block in blocks:
        text = (_BLOCKS / f"{block}.py").read_text(encoding="utf-8")
        for node in ast.parse(text).body:
            code = "\n".join(text.split("\n")[node.lineno - 1 : node.end_lineno])
            if isinstance(node, ast.ImportFrom) and _is_local(node.module or "", module):
                if not {alias.name for alias in node.names} <= _definitions(source).keys():
                    return None
                for alias in node.names:
                    source = _renamed(source, alias.name, alias.asname or alias.name)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                source = _with_import(source, code)
            elif name := _name(node):
                if f"_bare_{name}" in _definitions(source) and f"{name} as _bare_{name}" not in text:
                    name, code = f"_bare_{name}", code.replace("def ", "def _bare_", 1)
                source = _with_definition(source, name, code)
    return _without_unused(source)


def _is_local(imported: str, module: str) -> bool:
    return imported == module or (_BLOCKS / f"{imported}.py").is_file()


def _name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        return node.targets[0].id
    return node.name if isinstance(node, ast.FunctionDef) else None


def _definitions(source: str) -> dict[str, ast.stmt]:
    return {name: node for node in ast.parse(source).body if (name := _name(node))}


def _splice(source: str, start: int, end: int, code: str) -> str:
    lines = source.split("\n")
    return "\n".join([*lines[:start], code, *lines[end:]])


def _with_import(source: str, code: str) -> str:
    if code in source.split("\n"):
        return source
    lines = source.split("\n")
    imports = [n.lineno - 1 for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
    # The standard library's go first and in order, then those of the harness.
    later = [n for n in imports if _import_order(lines[n]) > _import_order(code)]
    line = later[0] if later else imports[-1] + 1 if imports else 0
    return _splice(source, line, line, code)


def _import_order(code: str) -> tuple[bool, bool, str]:
    keyword, module, *_ = code.split()
    return module not in sys.stdlib_module_names, keyword == "from", module


def _with_definition(source: str, name: str, code: str) -> str:
    old = _definitions(source).get(name)
    if old is None:
        return f"{source.rstrip()}\n\n\n{code}\n"
    return _splice(source, old.lineno - 1, old.end_lineno or old.lineno, code)


def _renamed(source: str, name: str, new_name: str) -> str:
    """Rename a function. If the new name exists, the function was wrapped before, and nothing changes."""
    if new_name in _definitions(source):
        return source
    return re.sub(rf"(?m)^def {name}\(", f"def {new_name}(", source)


def _without_unused(source: str) -> str:
    """Drop the private helpers that only a replaced definition used."""
    nodes = {name: node for name, node in _definitions(source).items() if name.startswith("_")}
    waiting = [node for node in ast.parse(source).body if _name(node) not in nodes]
    while waiting:
        used = {node.id for node in ast.walk(waiting.pop()) if isinstance(node, ast.Name)}
        waiting += [nodes.pop(name) for name in used & nodes.keys()]
    for node in sorted(nodes.values(), key=lambda node: -node.lineno):
        source = _splice(source, node.lineno - 1, node.end_lineno or node.lineno, "")
    return re.sub(r"\n{4,}", "\n\n\n", source).rstrip() + "\n" if nodes else source
