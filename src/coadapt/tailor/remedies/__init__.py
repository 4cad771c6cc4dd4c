"""The remedy library: tested edits that need no proposer."""
