"""Runs the project's stepped environment: a class with `reset`, `step` and perhaps `close`."""

import importlib
import math
import random
import reprlib
from collections.abc import Callable
from typing import Any

from coadapt_guest.toolhost.signature import Json, Unusable, as_text
from coadapt_guest.toolhost.user_code import UserCode

STEP = {
    "name": "environment-step",
    "description": "A step of the environment, with the agent's reply as its action.",
    "parameters": {"type": "object", "properties": {"action": {"type": "string"}}, "required": ["action"]},
    "effects": "state",
    "offered": False,
}


class Stepped:
    """`target` is `file.py:Class`, or an adapter's name and its argument, as in `gymnasium:Taxi-v3`."""

    def __init__(self, target: str, code: UserCode) -> None:
        self._code = code
        self._environment: Any = None
        self._make: Callable[[], Any]
        if ".py:" in target:
            self._make = code.named(target)
            if missing := [name for name in ("reset", "step") if not hasattr(self._make, name)]:
                raise Unusable(f"{target} has no `{missing[0]}`. Give it reset(setup) and step(action).")
        else:
            adapter = _adapter(target)  # Made once, so that each episode's fork finds its library loaded.
            self._make = lambda: adapter

    def reset(self, setup: Any) -> Json:
        random.seed(as_text(setup))  # So that every agent meets the same luck on one task.
        self._environment = self._make()
        match observation := self._code.awaited(self._environment.reset(setup)):
            case tuple((_, dict())):  # Gymnasium's form, whose `info` is not for the agent's eyes.
                raise Unusable(f"`reset` returned {reprlib.repr(observation)}. Return the observation alone.")
        return {"output": _observation(observation)}

    def step(self, action: str) -> Json:
        result = self._code.awaited(self._environment.step(action))
        try:
            observation, reward, done = result if isinstance(result, tuple | list) else ()
            rewards = reward if isinstance(reward, dict) and reward else {"": reward}
            if done not in (True, False) or any(
                isinstance(x, str) or not math.isfinite(x) for x in rewards.values()
            ):
                raise ValueError
        except (TypeError, ValueError):
            raise Unusable(
                f"`step` returned {reprlib.repr(result)}. Return (observation, reward, done), with a finite "
                "number as the reward, or one for each role in a dict, and a bool as done."
            ) from None
        by_role = {str(role): float(its) for role, its in rewards.items() if role}
        mean = math.fsum(rewards.values()) / len(rewards)
        return {"output": _observation(observation), "reward": mean, "rewards": by_role, "done": bool(done)}

    def close(self) -> None:
        if close := getattr(self._environment, "close", None):
            self._code.awaited(close())


def _adapter(target: str) -> Any:
    library, _, argument = target.partition(":")
    try:
        return importlib.import_module(f"coadapt_guest.adapters.{library}").Adapter(argument)
    except Unusable:
        raise
    except Exception as error:  # The library runs the environment's own code, which may raise anything.
        missing = isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0]
        why = f"it needs the package `{missing}`. Install that in this Python" if missing else repr(error)
        raise Unusable(f"The environment {target!r} cannot be loaded: {why}.") from None


def _observation(value: Any) -> str:
    return "" if value is None else as_text(value)
