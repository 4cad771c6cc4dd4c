"""Imports protected Python files from the text that the kernel sends, since they are hidden on the disk."""

import contextlib
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType


def compiled(source: bytes, path: str) -> CodeType:
    """Compile a file's text, and keep its lines in memory for tracebacks and `inspect`."""
    code = compile(source, path, "exec", dont_inherit=True)
    lines = [f"{line}\n" for line in decode_source(source).split("\n")]
    linecache.cache[path] = (len(source), None, lines, path)
    return code


@contextlib.contextmanager
def importable(sources: dict[str, bytes]) -> Iterator[None]:
    """Let the tools import these files, such as a scorer with which they share code, while they load."""

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            return compiled(sources[os.path.realpath(self.path)], self.path)

    class Finder:
        def find_spec(
            self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
        ) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path, target)
            if spec and spec.origin and os.path.realpath(spec.origin) in sources:
                spec.loader = Loader(name, spec.origin)
            return spec

    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sources.clear()
