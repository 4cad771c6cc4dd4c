"""Normalises mathematics as models write it, in LaTeX or in plain text."""

import re
import unicodedata

from coadapt.taskset.scorers.sentences import OR, without_support

_FULL_WIDTH = str.maketrans(
    {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)} | {"\u2212": "-", "\u2013": "-"}
)
_TEXT = r"\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s?\{([^{}]*)\}"
_MARKUP = (
    (r"(?<![\w})])_{1,2}([^_\n]{1,200})_{1,2}(?![\w{])", r"\1"),
    (r"(?<![\w)])\*\*|\*\*(?![\d(])|`+(?:[a-z]+\n)?", ""),
    (r"(?<![\\\d])\$([^$]*[^$\\])\$(?!\d)", r"\1"),
    (r"\$\$|(?<!\\)\\[][()]|\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-z])|\\!\s*", ""),
    (r"\\(?:mathbf|boldsymbol|bm|underline|boxed)\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1"),
    (r"(?<=\d)(?:\{,\}|\\,|['\u2019_\u00a0\u2009\u202f])(?=\d{3}(?!\d))", ","),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    (r"\\(?=[$%])", ""),
    (r"\^\s?(?:\\circ|\{\\circ\})|\\degree", "°"),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\frac ?(\d|\{\d+\}) ?(\d|\{\d+\})", lambda m: rf"\frac{{{m[1].strip('{}')}}}{{{m[2].strip('{}')}}}"),
    (r"(\d?)([¼-¾⅐-⅞])", lambda m: f"{m[1]} " + unicodedata.normalize("NFKC", m[2]).replace("\u2044", "/")),
    (r"⁻?[⁰¹²³⁴-⁹]+", lambda m: "^{" + unicodedata.normalize("NFKC", m[0]).replace("\u2212", "-") + "}"),
)

_FUNCTIONS = "sqrt|pi|sinh|cosh|tanh|arcsin|arccos|arctan|sin|cos|tan|cot|sec|csc|log|ln|exp"
_SYMBOLS = {
    **{"π": "pi", "∞": "infty", "\u00d7": "times", "·": "cdot", "÷": "div", "±": "pm", "≈": "approx"},
    **{"≤": "le", "<=": "le", "≥": "ge", ">=": "ge", "≠": "ne", "\u222a": "cup", "∈": "in", "θ": "theta"},
}
_AS_LATEX = (
    ("|".join(_SYMBOLS), lambda m: f"\\{_SYMBOLS[m[0]]} "),
    (r"\*\*", "^"),
    (r"\^(-?\d+)", r"^{\1}"),
    (r"(?:√|(?<![\\a-z])sqrt) ?(?:\(((?:[^()]|\([^()]*\))*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (rf"(?<![\\a-zA-Z])({_FUNCTIONS})(?![a-z])", r"\\\1"),
    (r"(?<![\\a-z])(?:infinity|inf|oo)\b", r"\\infty"),
    (r"(?<=[])]) ?U ?(?=[\[(])", r" \\cup "),
    (r"(?<![\w.])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    (r"(?<=\d)e([-+]?\d+)$", r"\\times 10^{\1}"),
    (r"^\{(.*,.*)\}$", r"\\{\1\\}"),
    (r"°|\$|,? or (?:about|approximately|roughly) -?[\d.]+$", ""),
)

_WORD = (
    r"(?<![\\{a-zA-Z])(?:[a-zA-Z]{3,}|[ckm]m|[km]g|ml|ft|in|lb|oz|hr|sq|of|is|to|an|at|by|so|[Ii]t|[Ww]e)\b"
)
_INTRODUCTION = re.compile(rf"^.*\b(?:is|are|equals|be|get|gives|yields|as)\b:? (?=\S)|^(?:{_WORD}[,:]? )+")
_CHANGES_VALUE = re.compile(r"\b(?:or|not|more|less|[mb]illion|thousand|i)\b")
_UNIT = re.compile(rf"(?:\s*{_TEXT}|(?<=[^-+*/=,\s])\s+{_WORD})(?:\^\{{?\d\}}?|[./ ]|\b[a-zA-Z]+\b)*$")
_WORDS_IN_BRACKETS = re.compile(rf"\s\((?!or )(?=[^()]*{_WORD})(?:[^()]|\([^()]*\))*\)")


def without_markup(text: str) -> str:
    r"""Remove the Markdown and LaTeX that affect only appearance. `\text{...}` is kept."""
    text = text.translate(_FULL_WIDTH)
    for pattern, plain in _MARKUP:
        text = re.sub(pattern, plain, text)
    return text.strip()


def without_text_commands(text: str) -> str:
    return re.sub(_TEXT, r" \1 ", text).strip()


def expression(sentence: str) -> str:
    """Return the mathematics in `sentence` as LaTeX, without the words before it and the units after it."""
    text = " ".join(without_support(without_markup(sentence)).split()).rstrip(".,;")
    for pattern, latex in _AS_LATEX:
        text = re.sub(pattern, latex, text)
    text = re.sub(r",? ?\\text\{ ?(or|and) ?\}", r" \1 ", _WORDS_IN_BRACKETS.sub("", text))
    text = re.sub(rf"(?:,? {OR})+ ", " or ", re.sub(r",? and ", ", ", text))
    if (lead := _INTRODUCTION.match(text)) and not _CHANGES_VALUE.search(lead[0]):
        text = text[lead.end() :]
    while (unit := _UNIT.search(text)) and unit.start() and not _CHANGES_VALUE.search(unit[0]):
        text = text[: unit.start()]
    return " ".join(without_text_commands(text).split()).rstrip(".,;")


def is_mathematics(latex: str) -> bool:
    """Whether an `expression` has no words left in it but "or"."""
    return bool(latex) and not re.search(
        rf"{_WORD}\s+[a-zA-Z]{{2}}|^[a-zA-Z]{{4,}}$", latex.replace(" or ", ",")
    )


def compact(latex: str) -> str:
    """Normalise an expression's spacing and its multiplication signs."""
    text = re.sub(r"\\(?:times|cdot)(?![a-z])|(?<=\d) ?x ?(?=\d)", "*", latex)
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"([_^])\{(\w)\}", r"\1\2", text))
