"""Keep the environment's secrets out of whatever is stored or sent to a model."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote, unquote

MARK = "[credential]"
MIN_CHARS = 6
"""A shorter value is a placeholder or a switch, and would match ordinary words."""

_SECRET_NAME = re.compile(
    r"(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE)S?(_|$|\d)"
    r"|(^|_)(PASS|PAT|AUTH|AUTHORIZATION|DSN|WEBHOOK|HEADERS)(_|$)|_PWD$"
)
_ABOUT_A_SECRET = re.compile(r"(?i)_(FILE|PATH|DIR|SOCK|NAME|TYPE|MODE|ENV|ENABLED)$")
_INSIDE = re.compile(
    r"(?i:://[^/@\s:]*:([^/\s]+)@|\b(?:password|pwd|api[_-]?key|token|secret)=([^;&\s]+))"
    r"|\b(?:Bearer|Basic) ([\w.~+/=-]{12,})"
    r"|(?<![\w/.-])((?:sk-|sk_live_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|hf_|AIza|AKIA)[\w-]{16,})"
)
"""A password in an address or a connection string, a header's token, or a key in a well-known form."""
_PLACEHOLDER = re.compile(r"(?i)\d{,7}|unused|ollama|secret|password|postgres|example|testing|default")
_SIGNING_KEY = re.compile(r"PRIVATE\+KEY\+[^\s+]+\+[0-9a-f]{8}\+[\w+/]+")


class Secrets:
    """Replaces each of some values with `MARK`, also where it is escaped for JSON, Python or a URL.

    A private key of coadapt's own is known by its form, and is always replaced.
    """

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        self.add(values)

    @classmethod
    def of(cls, environment: Mapping[str, str], named: Collection[str] = ()) -> Self:
        """The secrets among these variables. See `secret_values`."""
        return cls(secret_values(environment, named))

    def add(self, values: Iterable[str]) -> None:
        kept = {value for value in map(str.strip, values) if len(value) >= MIN_CHARS}
        forms = {form for value in kept for form in _forms(value)}
        self._forms = sorted(forms.union(self._forms), key=lambda form: (-len(form), form))

    def redact(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MARK)
        return _SIGNING_KEY.sub(MARK, text)

    def redact_start(self, text: str) -> tuple[str, str]:
        """Split a text that was cut or will go on: what is safe, and an end that may begin a secret."""
        text = self.redact(text)
        begun = (size for form in self._forms for size in range(len(form)) if text.endswith(form[:size]))
        safe = len(text) - max(begun, default=0)
        return text[:safe], text[safe:]

    def redact_json(self, value: Any) -> Any:
        """`value` with every string in it redacted, keys included."""
        if isinstance(value, dict):
            return {self.redact_json(key): self.redact_json(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_json(part) for part in value]
        return self.redact(value) if isinstance(value, str) else value


def secret_values(environment: Mapping[str, str], named: Collection[str] = ()) -> Iterator[str]:
    """The values of the variables that are `named` or whose names say so, and secrets inside any other."""
    for name, value in environment.items():
        found = [next(filter(None, groups)) for groups in _INSIDE.findall(value)]
        found += [unquote(part) for part in found if "%" in part]
        if name in named or (_SECRET_NAME.search(name) and not _ABOUT_A_SECRET.search(name)):
            found.append(value)
        yield from (secret for secret in found if not _PLACEHOLDER.fullmatch(secret.strip()))


def _forms(value: str) -> set[str]:
    in_json = (json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    in_urls = (quote(value, safe=safe, errors="replace") for safe in ("", "/"))
    return {value, repr(value)[1:-1], *in_json, *in_urls}
