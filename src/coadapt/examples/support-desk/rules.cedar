// Nothing is allowed unless a rule permits it, and a forbid always wins.
permit (principal, action, resource);

@reason("Refunds over $100 need a supervisor. Escalate the order instead.")
forbid (principal, action == Action::"refund", resource)
when { context.args.amount > 100 };
