"""A recipe's id is stored in users' `training.json` and in their runs, so it must not change by accident.

The id is a hash of the recipe's settings and of each part's class name and fields. If one of those changes,
training that a user has stopped can no longer be resumed.
"""

import json
from pathlib import Path

from support.recipes import IDS, REQUIRED_SETTINGS

from coadapt.core.part import load
from coadapt.training.recipe import SLOTS, load_recipe

PINNED = json.loads(Path(__file__).with_name("recipe_ids.json").read_text(encoding="utf-8"))
# The id also hashes every file that a recipe names, so these have fixed contents.
FILES = {
    "teacher/adapter_model.safetensors": b"teacher",
    "first/adapter_model.safetensors": b"first",
    "pairs.jsonl": b"pairs",
    "problem.py": b"""from coadapt.training.revisions.searching import Search


class Problem(Search):
    start = moves = answer = lambda self, state: None
""",
}


def test_the_id_of_every_built_in_recipe_is_pinned(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    given = REQUIRED_SETTINGS | {"stream-of-search": {"revise": "problem.py:Problem"}}

    ids = {method: load_recipe(method, given.get(method, {}), tmp_path, acts=False).id for method in IDS}

    assert ids == PINNED["recipes"]


def test_the_class_name_of_every_built_in_part_is_pinned():
    """This covers the parts that no built-in recipe uses."""
    classes = {
        key: {name: load(target).__name__ for name, target in slot.parts.items()}
        for key, slot in SLOTS.items()
    }

    assert classes == PINNED["classes"]
