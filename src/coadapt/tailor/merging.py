"""A three-way merge of two edits of one harness.

Both edits may change a file in just two cases: both append to a Markdown file, or they change different keys
of the settings. A merge by lines would do the opposite: it would report a conflict for two appends or for
neighbouring keys, and would combine two changes to one code file that were never tested together.
"""

import json

from coadapt.core.candidate import Harness

SETTINGS = "settings.json"


def joined(base: Harness, ours: Harness, theirs: Harness) -> Harness | None:
    """Return `base` with the changes of both `ours` and `theirs`, or None if they conflict."""
    files = dict(ours.files)
    for path in sorted(base.files.keys() | theirs.files.keys()):
        old, mine, other = (harness.files.get(path) for harness in (base, ours, theirs))
        if other in (old, mine):
            continue
        if mine != old and not (old and mine and other and (other := _merged(path, old, mine, other))):
            return None
        if other is None:
            del files[path]
        else:
            files[path] = other
    return Harness(files=files)


def _merged(path: str, old: str, mine: str, other: str) -> str | None:
    """Merge a file that both sides changed. Return None for a conflict."""
    if path.endswith(".md") and mine.startswith(old) and other.startswith(old):
        return mine + other.removeprefix(old)
    if path != SETTINGS:
        return None
    before, ours, theirs = map(json.loads, (old, mine, other))
    changes = {key: value for key, value in theirs.items() if before.get(key) != value}
    if any(ours.get(key) not in (before.get(key), value) for key, value in changes.items()):
        return None
    return json.dumps(ours | changes, indent=2, ensure_ascii=False) + "\n"
