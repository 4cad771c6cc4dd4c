"""Right if the reply ends in an expression that uses each number once and comes to the target."""

import ast
import operator
import re
from fractions import Fraction

OPERATIONS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def score(task, episode):
    target, *numbers = re.findall(r"\d+", task.input)
    text = episode.answer.rpartition("Answer:")[2].strip()
    if sorted(re.findall(r"\d+", text)) != sorted(numbers):
        return 0.0
    try:
        return float(value(ast.parse(text, mode="eval").body) == int(target))
    except (SyntaxError, ValueError, ZeroDivisionError):
        return 0.0


def value(node):
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return Fraction(node.value)
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATIONS:
        return OPERATIONS[type(node.op)](value(node.left), value(node.right))
    raise ValueError("not arithmetic")
