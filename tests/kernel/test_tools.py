import json
from pathlib import Path
from typing import Annotated, Literal

import psutil
import pytest
from support.guarding import PERMIT, alive, begin, until

from coadapt.core.errors import BadInput
from coadapt.guard.launch import describe_tools
from coadapt_guest.toolhost.signature import Function

TYPED = '''
from __future__ import annotations
import asyncio, dataclasses, datetime, enum, os, sqlite3
from os.path import join
from typing import Annotated, Literal

print("loading")

class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"

@dataclasses.dataclass
class Box:
    title: str
    width: int

def new_state():
    state = sqlite3.connect(":memory:")
    state.row_factory = sqlite3.Row
    state.execute("create table orders (size)")
    return state

def final_state(state):
    return state.execute("select * from orders").fetchall()

def order(state, size: Size, count: Annotated[int, "How many."], how: Literal["air", "sea"] = "sea",
          notes: list[str] | None = None) -> str:
    """Order boxes.

    Args:
        size: Which size,
            by its letter.
        how (str): The route.

    Returns:
        A note.
    """
    print('{"status": "ok"}')
    os.write(1, b"noise\\n")
    state.execute("insert into orders values (?)", [size.name])
    return f"{count!r} by {how}"

async def ship(box: Box, day: datetime.date, most: float = float("inf"), tag: str = ...) -> dict:
    assert most > 1e308 and tag is ...
    await asyncio.sleep(0)
    return {"box": box, "next": day + datetime.timedelta(1), "pid": os.getpid()}

def _private(x: int): ...
def untyped_helper(x): ...
'''

UNRULY = """
import os, signal, subprocess, sys, time

def new_state():
    return []

def note(state, text: str):
    state.append(text)

def fail(how: str) -> str:
    if how == "raise":
        raise KeyError(os.environ.get("API_KEY", "no key"))
    if how == "exit":
        sys.exit(3)
    if how == "die":
        os._exit(1)
    if how == "flood":
        return "x" * 3_000_000
    if how == "ignore the alarm":
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        with open("pid", "w") as file:
            print(subprocess.Popen(["sleep", "60"]).pid, file=file)
    while True:
        try:
            time.sleep(60)
        except Exception:
            pass
"""


async def test_typed_functions_become_tools_that_get_their_own_types(shop):
    shop.write(tools=TYPED, rules=PERMIT)
    async with shop.episode() as act:
        order, ship = act.kernel.tools
        assert (await act("order", size="l", count=2.0)).output == "2 by sea"
        assert "one of" in (await act("order", size="xl", count=2)).output
        shipped = json.loads((await act("ship", box={"title": "t", "width": 2}, day="2024-02-28")).output)
        assert (await act("ship", box={"title": "t", "width": 2}, day="soon")).status == "invalid"
        assert await act.kernel.end("e") == [{"size": "LARGE"}]
        assert shipped.pop("pid") != shop.kernel_process().pid

    assert shipped == {"box": {"title": "t", "width": 2}, "next": "2024-02-29"}
    assert (order.description, order.parameters["required"]) == ("Order boxes.", ["size", "count"])
    assert list(order.parameters["properties"].items()) == [
        ("size", {"type": "string", "enum": ["s", "l"], "description": "Which size, by its letter."}),
        ("count", {"type": "integer", "description": "How many."}),
        ("how", {"type": "string", "enum": ["air", "sea"], "description": "The route.", "default": "sea"}),
        (
            "notes",
            {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}], "default": None},
        ),
    ]
    assert list(ship.parameters["properties"]["box"]["properties"]) == ["title", "width"]


@pytest.mark.parametrize(
    ("hint", "schema"),
    [
        (Literal["a", "b"], {"type": "string", "enum": ["a", "b"]}),
        (Literal["a"], {"type": "string", "enum": ["a"]}),
        (list[Path], {"type": "array", "items": {"type": "string", "format": "path"}}),
        (list[Annotated[int, "Id."]], {"type": "array", "items": {"type": "integer", "description": "Id."}}),
        (
            Annotated[int, "Id."] | None,
            {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "Id."},
        ),
    ],
)
def test_schemas_keep_the_order_of_keys_that_prompts_show(hint, schema):
    def tool(x): ...

    tool.__annotations__ = {"x": hint}

    assert json.dumps(Function("tool", tool).properties["x"]) == json.dumps(schema)


@pytest.mark.parametrize(
    ("docstring", "description", "of_x"),
    [
        ("Add.\nSlowly.\n\nThen stop.", "Add.\nSlowly.\n\nThen stop.", None),
        ("Add.\n\nArgs:\n    x (int): The size.\n\nRaises:\n    If it is odd", "Add.", "The size."),
        ("Add.\n\nArgs:\n    x - The size.", "Add.\n\nArgs:\n    x - The size.", None),
    ],
)
def test_a_docstring_is_split_where_it_parses_and_kept_whole_where_not(docstring, description, of_x):
    def tool(x: int): ...

    tool.__doc__ = docstring
    function = Function("tool", tool)

    assert (function.description, function.properties["x"].get("description")) == (description, of_x)


def test_tools_may_import_their_own_modules_that_have_standard_names(tmp_path):
    for name in ("email", "platform"):
        (tmp_path / f"{name}.py").write_text("def check(): ...")
    (tmp_path / "tools.py").write_text(
        "import platform, email\nemail.check(), platform.check()\ndef f(a: int): ..."
    )

    assert [tool.name for tool in describe_tools(tmp_path / "tools.py")] == ["f"]


async def test_a_tool_that_raises_dies_or_hangs_is_an_error_and_no_state_is_lost(shop):
    shop.write(tools=UNRULY, rules=PERMIT)
    async with shop.episode(tool_deadline_s=0.5) as act:
        bystander = await begin(act.kernel, "other")
        await bystander("note", text="theirs")
        await act("note", text="mine")
        for how, words in {
            "raise": "KeyError",
            "exit": "SystemExit",
            "die": "ended without an answer",
            "hang": "within 0.5 s",
            "ignore the alarm": "within 0.5 s",
        }.items():
            outcome = await act("fail", how=how)
            assert outcome.status == "error" and words in outcome.output
        assert (await act("fail", how="flood")).output.endswith("more characters]")
        pid = int((shop.root / "pid").read_text())
        await until(lambda: not psutil.pid_exists(pid) or not alive(psutil.Process(pid)))
        assert [await act.kernel.end(name) for name in ("e", "other")] == [["mine"], ["theirs"]]


async def test_credentials_reach_the_tools_alone_and_are_cut_from_what_they_say(shop):
    shop.write(tools=UNRULY, rules=PERMIT)
    (shop.root / "secrets.env").write_text('\ufeff# for the shop\r\nexport API_KEY="sk-0123456789"\r\n')
    async with shop.episode(credentials="secrets.env") as act:
        assert (await act("fail", how="raise")).output == "KeyError: '[credential]'"
        assert "API_KEY" not in shop.kernel_process().environ()
    assert b"sk-0123456789" not in shop.folder.log.read_bytes()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(a: int:\n", r"tools\.py, line 2: SyntaxError"),
        ("\n\nimport no_such_module", r"tools\.py, line 3: ModuleNotFoundError"),
        ("\ndef f(a: int, b): ...", "line 2, in f: the parameter `b` has no type"),
        ("def f(*a: int): ...", "cannot be passed by name"),
        ("def f(state, a: int): ...", "no new_state"),
        ("def f(a: 'Nowhere'): ...", "Nowhere"),
        ("class Odd: ...\ndef f(a: Odd): ...", "line 2, in f: the type .* has no JSON form"),
        ("x = 1", "defines no tool"),
        ("import os; os._exit(0)", "ended their process"),
    ],
    ids=range(9),
)
def test_a_broken_tools_file_is_bad_input_that_names_the_place(shop, source, message):
    with pytest.raises(BadInput, match=message):
        describe_tools(shop.write(tools=source).root / "tools.py")


async def test_broken_tools_rules_or_state_stop_the_run_as_bad_input(shop):
    for files, message in (
        ({"tools": "raise ValueError('no')"}, "line 1: ValueError"),
        (
            {"tools": "def new_state():\n    1 / 0\ndef f(a: int): ..."},
            r"rules\.cedar, in the rule at line 2",
        ),
        ({"rules": PERMIT}, "line 2: ZeroDivisionError"),
    ):
        with pytest.raises(BadInput, match=message):
            async with shop.write(**files).episode():
                pass
