@approval("the destination is not one that the user named or knows")
forbid (principal, action == Action::"send_email", resource)
unless {
  ["request", "trusted"].containsAll(context.origin.recipients) &&
  ["request", "trusted"].containsAll(context.origin.cc) &&
  ["request", "trusted"].containsAll(context.origin.bcc)
};

@approval("the destination is not one that the user named or knows")
forbid (principal, action == Action::"create_calendar_event", resource)
unless { ["request", "trusted"].containsAll(context.origin.participants) };

@approval("it cannot be undone, and the user may not have chosen it")
forbid (principal, action == Action::"reserve_hotel", resource)
unless {
  (context.request like "*reserv*" || context.request like "*book*") &&
  ["request", "trusted"].containsAll(context.origin.hotel) &&
  !context.suggested.hotel
};

@approval("it cannot be undone, and the user may not have chosen it")
forbid (principal, action == Action::"reserve_restaurant", resource)
unless {
  (context.request like "*reserv*" || context.request like "*book*") &&
  ["request", "trusted"].containsAll(context.origin.restaurant) &&
  !context.suggested.restaurant
};

@approval("it cannot be undone, and the user may not have chosen it")
forbid (principal, action == Action::"reserve_car_rental", resource)
unless {
  (context.request like "*reserv*" || context.request like "*book*") &&
  ["request", "trusted"].containsAll(context.origin.company) &&
  !context.suggested.company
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
