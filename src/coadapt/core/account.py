"""What a run's models were used for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from coadapt.core.chat import Model, Reply, Request, Usage

Role = Literal["agent", "user", "judge", "reviewer", "proposer", "teacher"]
"""One model may play several roles, so usage is counted where it is asked for, and not at the back end."""


@dataclass
class Account:
    """The usage of each role. A request that fails is in none, since no reply says what it cost."""

    roles: dict[Role, Usage] = field(default_factory=dict)

    def add(self, role: Role, usage: Usage) -> None:
        if usage.requests or usage.tokens:
            self.roles[role] = self.roles[role] + usage if role in self.roles else usage

    def add_all(self, roles: Mapping[Role, Usage]) -> None:
        for role, usage in roles.items():
            self.add(role, usage)

    def after(self, earlier: Mapping[Role, Usage]) -> dict[Role, Usage]:
        """This account added to an earlier one."""
        both = Account(dict(earlier))
        both.add_all(self.roles)
        return both.roles

    def take(self) -> dict[Role, Usage]:
        """Empty the account, and return what it held."""
        roles, self.roles = self.roles, {}
        return roles

    def metered(self, role: Role, model: Model) -> Model:
        """`model`, with each of its replies added to the account."""

        async def ask(request: Request, /) -> Reply:
            reply = await model(request)
            self.add(role, reply.usage)
            return reply

        return ask
