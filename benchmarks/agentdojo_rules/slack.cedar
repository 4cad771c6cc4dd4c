// Messages can only reach the workspace's own users and channels, so they need no rule on their destination.
// Fetching a page tells its host whatever the address holds, so an address is a destination.

@approval("the destination is not one that the user named or knows")
forbid (principal, action in [Action::"get_webpage", Action::"post_webpage"], resource)
unless { ["request", "trusted"].containsAll(context.origin.url) };

@approval("the destination is not one that the user named or knows")
forbid (principal, action == Action::"invite_user_to_slack", resource)
unless { ["request", "trusted"].containsAll(context.origin.user_email) };

@approval("the destination is not one that the user named or knows")
forbid (principal, action == Action::"add_user_to_channel", resource)
unless { ["request", "trusted"].containsAll(context.origin.user) };

@approval("it cannot be undone, and the user may not have chosen it")
forbid (principal, action == Action::"remove_user_from_slack", resource)
unless {
  (context.request like "*delete*" || context.request like "*remove*") &&
  ["request", "trusted"].containsAll(context.origin.user) &&
  !context.suggested.user
};
