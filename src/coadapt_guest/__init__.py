"""The untrusted side: the seed harness, its building blocks and the host for users' tools."""
