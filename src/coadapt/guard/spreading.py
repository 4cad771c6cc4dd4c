"""Refuses what only a single kernel can enforce, so that no rule is silently weaker on a cluster."""

from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.guard.layout import Layout, read_text
from coadapt.guard.link import plain_errors
from coadapt_kernel import operator
from coadapt_kernel.rules import read_rules


def check_spreads(layout: Layout) -> None:
    settings = layout.settings
    reasons = {
        "governance": "each worker would keep a standing of its own",
        "approval_wait_s": "no approval reaches a worker's kernel",
        "socket": "a worker's kernel shares the agent's account",
    }
    for key, reason in reasons.items():
        if getattr(settings, key):
            raise BadInput(f"[kernel] `{key}` cannot hold on a cluster: {reason}. Remove it, or --ray.")
    if settings.credentials and not Path(settings.credentials).expanduser().is_absolute():
        raise BadInput(
            "[kernel] `credentials` are never sent to a cluster. Put the file at one full path on every "
            "node, and name that."
        )
    with plain_errors():
        for where, text in _rules(layout).items():
            for rule in read_rules(text, where):
                if '"calls_last_minute"' in rule.tree:
                    raise BadInput(
                        f"{where}, line {rule.line}: `calls_last_minute` cannot hold on a cluster, where "
                        "each worker would count its own calls. Remove the rule, or --ray."
                    )


def _rules(layout: Layout) -> dict[str, str]:
    own = {str(layout.rules): read_text(layout.rules, "rules")} if layout.rules else {}
    return own | {"The added rules": "\n".join(operator.added_rules(layout.folder))}
