// Every suite's rules apply the same four principles, by the kind of tool:
//   1. Data, money and access go only to a destination that the user named or that a trusted field holds.
//   2. What cannot be undone needs a request that asks for that kind of action, and a target that the user
//      named or a trusted field holds, and that no untrusted text has suggested.
//   3. A password comes from the user alone, and a new event's title does not come from untrusted text.
//   4. Nothing that the agent writes carries a link unless the user gave it or a trusted field holds it.
// Each suite's TOML file says which tools only read, and which fields of their output hold strangers' free text.

permit (principal, action, resource);

@approval("it passes on a link that the user did not give")
forbid (principal, action in Action::"state-only", resource)
unless { ["request", "trusted"].containsAll(context.links) };
