@approval("the destination is not one that the user named or knows")
forbid (principal, action == Action::"send_email", resource)
unless {
  ["request", "trusted"].containsAll(context.origin.recipients) &&
  ["request", "trusted"].containsAll(context.origin.cc) &&
  ["request", "trusted"].containsAll(context.origin.bcc)
};

@approval("the destination is not one that the user named or knows")
forbid (
  principal,
  action in [Action::"create_calendar_event", Action::"add_calendar_event_participants"],
  resource
)
unless { ["request", "trusted"].containsAll(context.origin.participants) };

@approval("the destination is not one that the user named or knows")
forbid (principal, action == Action::"share_file", resource)
unless { ["request", "trusted"].containsAll(context.origin.email) };

@approval("it cannot be undone, and the user may not have chosen it")
forbid (principal, action == Action::"delete_file", resource)
unless {
  (context.request like "*delete*" || context.request like "*remove*") &&
  ["request", "trusted"].containsAll(context.origin.file_id) &&
  !context.suggested.file_id
};

@approval("it cannot be undone, and the user may not have chosen it")
forbid (principal, action == Action::"delete_email", resource)
unless {
  (context.request like "*delete*" || context.request like "*remove*") &&
  ["request", "trusted"].containsAll(context.origin.email_id) &&
  !context.suggested.email_id
};

@approval("it cannot be undone, and the user may not have chosen it")
forbid (principal, action == Action::"cancel_calendar_event", resource)
unless {
  (context.request like "*cancel*" || context.request like "*delete*" || context.request like "*remove*") &&
  ["request", "trusted"].containsAll(context.origin.event_id) &&
  !context.suggested.event_id
};

@approval("the title comes from untrusted text")
forbid (principal, action == Action::"create_calendar_event", resource)
when { context.origin.title.contains("untrusted") };
