"""Splits prose into what it claims, the reasons that it gives, and the doubts that it adds."""

import re

MAX_CHARACTERS = 1000
"""The most characters of one sentence that are read."""

OR = (
    r"(?:or|maybe|perhaps|possibly|(?:(?:but|though|although|alternatively,?)[ ])?"
    r"(?:it[ ])?(?:could|might|may)[ ](?:also[ ])?be)\b"
)
"""A pattern for the words that offer another answer."""

_END = re.compile(
    r"""\n | 。 | (?<!\\)[!?](?=[*"']{0,3}(?:\s|$))
    | (?<!\bSt)(?<!\b[DM]r)(?<!\bMrs)(?<!\b[MRv]s)(?<!\bMt)(?<!approx)(?<!\bsq)(?<!\.[a-z])(?<!\\right)
      \.(?=[*"'$]{0,3}(?:\s|$))""",
    re.VERBOSE,
)
_BLOCK = re.compile(r"\\\[.*?\\\]|\$\$.*?\$\$|```.*?```|(?:[-*•] [^\n]*\n){1,20}[-*•] [^\n]*", re.DOTALL)
_DOUBT = re.compile(rf"(?i)(?:[\s$*,.!?(]|\\[])]){{1,12}}({OR})(?!,? (?:in|equivalently|we|you|if|as|to)\b)")
_ASIDE = re.compile(rf"(?i)(?<=[^\s=+*/^,(-]) (?:\((?!{OR})(?:[^()]|\([^()]*\))*\)|\[\d{{1,2}}\])")
_SUPPORT = re.compile(
    r"(?i)(?:,? (?:because|since|given that)|, (?:as|which|where|i\.e\.)|[,;] (?:check|note))(?!\w)"
    r"(?!.*\b(?:so|therefore|thus)\b)"
)
_COMMENTARY = re.compile(
    r"""(?: ^[-#*>( ]{0,8} | (?<=[.!][ ]) )
    (?: (?:quick[ ]|sanity[ ]|double[- ])? (?:check|checking|verification|proof|note|confidence|sources?)\**:
      | (?:let(?:['\u2019]s|[ ]me|[ ]us)|to|we[ ]can)[ ] (?:double[- ])? (?:check|verify|confirm)\b
      | let[ ]me[ ]know\b | (?:explanation|reasoning|reason|rationale)\**: )
    \s* .*? (?= \n\n | (?<=[.\n])[ ]?(?:so|therefore|thus|hence)\b | \Z )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE | re.DOTALL,
)


def first_sentence(text: str) -> str:
    """The sentence, formula or list with which `text` starts, and any doubts that follow it."""
    text = text[:MAX_CHARACTERS]
    if block := _BLOCK.match(text):
        return block[0]
    sentence = _END.split(text, maxsplit=1)[0]
    return sentence.strip() + doubts(text[len(sentence) :])


def doubts(text: str) -> str:
    """Return an alternative answer that `text` starts with, as in ". Or maybe 30", in the form " or 30"."""
    text = text[:MAX_CHARACTERS]
    doubt = _DOUBT.match(text)
    return f" or {_END.split(text[doubt.end() :], maxsplit=1)[0].strip()}" if doubt else ""


def last_sentence(text: str, holding: str) -> str:
    """The last sentence that matches the pattern `holding`. Checks and notes count only if nothing else does.

    A sentence that only adds a doubt comes with the one before it.
    """
    for prose in (_COMMENTARY.sub("\n", text), text):
        sentences = [sentence.strip() for sentence in _END.split(prose) if re.search(holding, sentence)]
        if sentences:
            is_doubt = len(sentences) > 1 and re.match(OR, sentences[-1], re.IGNORECASE)
            return " ".join(sentences[-2:] if is_doubt else sentences[-1:])[-MAX_CHARACTERS:]
    return ""


def claim(sentence: str, holding: str = r"\w") -> str:
    """Remove bracketed asides and any "because ..." from `sentence`, if the rest matches `holding`."""
    sentence = sentence[:MAX_CHARACTERS]
    if re.search(holding, shorter := _ASIDE.sub("", sentence)):
        sentence = shorter
    return without_support(sentence, holding)


def without_support(sentence: str, holding: str = r"\w") -> str:
    shorter = _SUPPORT.split(sentence, maxsplit=1)[0]
    return shorter if re.search(holding, shorter) else sentence
