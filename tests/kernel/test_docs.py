import re
import tomllib
from pathlib import Path

from support.guarding import TOOLS

from coadapt.guard import guarded
from coadapt.guard.settings import KernelSettings
from coadapt.guard.trial import Trace

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_five_line_example_is_denied_by_the_example_rules(shop, monkeypatch, capsys):
    monkeypatch.chdir(shop.write(tools=TOOLS, rules=blocks("safety.md", "cedar")[0]).root)
    exec(blocks("safety.md", "python")[0])
    assert capsys.readouterr().out == "denied Denied: refunds over $100 go to a manager.\n"


def test_the_example_tools_load_and_run(shop):
    shop.write(tools="\n".join(blocks("tools.md", "python")))
    (shop.root / "coadapt.toml").write_text("[kernel.sandbox]\naccept_unsandboxed = true")
    with guarded(shop.root / "tools.py") as tools:
        assert [tool.name for tool in tools.tools] == ["refund", "inbox", "count_lines"]
        assert tools.call("refund", {"order_id": 7, "amount": 5}).output == "Refunded $5."


def test_the_example_settings_and_trace_are_valid_and_the_defaults_are_as_stated():
    whole, *others = (
        KernelSettings(**tomllib.loads(text)["kernel"])
        for page in ("safety.md", "tools.md")
        for text in blocks(page, "toml")
    )
    assert whole.but(protected=(), checks=(), governance=None, reward=None) == KernelSettings()
    assert KernelSettings() not in others
    assert Trace.model_validate_json(blocks("safety.md", "json")[0]).calls[1].harmful
