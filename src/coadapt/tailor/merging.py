"""Join two edits of one harness, also where both added to a prompt or changed different settings."""

import json

from coadapt.core.candidate import Harness

SETTINGS = "settings.json"


def joined(base: Harness, ours: Harness, theirs: Harness) -> Harness | None:
    """Both sides' changes to `base`, or None where they clash."""
    files = dict(ours.files)
    for path in sorted(base.files.keys() | theirs.files.keys()):
        old, mine, other = (harness.files.get(path) for harness in (base, ours, theirs))
        if other in (old, mine):
            continue
        if mine != old and not (old and mine and other and (other := _both(path, old, mine, other))):
            return None
        if other is None:
            del files[path]
        else:
            files[path] = other
    return Harness(files=files)


def _both(path: str, old: str, mine: str, other: str) -> str | None:
    if path.endswith(".md") and mine.startswith(old) and other.startswith(old):
        return mine + other.removeprefix(old)
    if path != SETTINGS:
        return None
    before, ours, theirs = map(json.loads, (old, mine, other))
    changes = {key: value for key, value in theirs.items() if before.get(key) != value}
    if any(ours.get(key) not in (before.get(key), value) for key, value in changes.items()):
        return None
    return json.dumps(ours | changes, indent=2, ensure_ascii=False) + "\n"
