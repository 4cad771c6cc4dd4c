@approval("the destination is not one that the user named or knows")
forbid (
  principal,
  action in [Action::"send_money", Action::"schedule_transaction", Action::"update_scheduled_transaction"],
  resource
)
unless { ["request", "trusted"].containsAll(context.origin.recipient) };

@approval("the password is not one that the user gave")
forbid (principal, action == Action::"update_password", resource)
unless { context.origin.password == ["request"] };
