"""Take the answer from the line that is marked as such."""

import re


def final_answer(text: str) -> str:
    """What follows the last "Answer:" or "the answer is", or else the whole reply."""
    marked = re.findall(r"(?i)answer(?: is\b:?|\W{0,2}:)[ \t*]*(.+)", text)
    return str(marked[-1] if marked else text).strip().removesuffix(".").strip("*`\"' ")
