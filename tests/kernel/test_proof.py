"""Z3 reads the source of the decision function that runs, not a model kept beside it."""

import ast
import inspect
import itertools

import pytest
import z3

from coadapt_kernel.decide import Findings, Verdict, decide

SOURCE = inspect.getsource(decide)
FOUND = Findings(*z3.Bools(" ".join(Findings._fields)))
CODES = {verdict: number for number, verdict in enumerate(Verdict)}


def condition(node):
    match node:
        case ast.BoolOp(op, values):
            return (z3.And if isinstance(op, ast.And) else z3.Or)(*map(condition, values))
        case ast.UnaryOp(ast.Not(), operand):
            return z3.Not(condition(operand))
        case ast.Attribute(ast.Name("found"), name):
            return getattr(FOUND, name)
    raise NotImplementedError(ast.dump(node))


def result(statements):
    match statements:
        case [ast.Return(ast.Attribute(ast.Name("Verdict"), name)), *_]:
            return z3.IntVal(CODES[Verdict[name]])
        case [ast.If(test, body, otherwise), *rest]:
            return z3.If(condition(test), result(body + rest), result(otherwise + rest))
    raise NotImplementedError(ast.dump(statements[0]))


def translate(source):
    return result(ast.parse(source).body[0].body)


def counterexample(source):
    """Findings on which a tool runs, or an old result is given out, although it must not; or the reverse."""
    verdict = translate(source)
    against = z3.Or(FOUND.stopped, FOUND.failed, FOUND.forbidden, FOUND.objected)
    clear = z3.And(FOUND.fits, FOUND.permitted, z3.Not(against))
    may_run = z3.And(clear, z3.Implies(FOUND.needs_approval, FOUND.approved), z3.Not(FOUND.ran_before))
    invariant = z3.And(
        (verdict == CODES[Verdict.RUN]) == may_run,
        z3.Implies(z3.Or(verdict == CODES[Verdict.REPLAY], verdict == CODES[Verdict.ASK]), clear),
        z3.Implies(FOUND.stopped, verdict == CODES[Verdict.HALT]),
    )
    solver = z3.Solver()
    solver.add(z3.Not(invariant))
    return None if solver.check() == z3.unsat else solver.model()


def test_a_tool_runs_exactly_when_everything_speaks_for_it():
    assert counterexample(SOURCE) is None


@pytest.mark.parametrize(
    ("sound", "broken"),
    [
        ("found.failed or ", ""),
        ("found.objected or ", ""),
        (" or not found.permitted", ""),
        ("if found.stopped:", "if found.stopped and not found.approved:"),
        ("found.forbidden or", "(found.forbidden and not found.approved) or"),
        ("return Verdict.REPLAY", "return Verdict.RUN"),
    ],
)
def test_a_broken_variant_fails_the_proof(sound, broken):
    assert counterexample(SOURCE.replace(sound, broken)) is not None


def test_the_translation_agrees_with_the_function_on_every_input():
    formula = translate(SOURCE)
    for values in itertools.product((False, True), repeat=len(FOUND)):
        worked_out = z3.simplify(z3.substitute(formula, *zip(FOUND, map(z3.BoolVal, values), strict=True)))
        assert worked_out.as_long() == CODES[decide(Findings(*values))]
