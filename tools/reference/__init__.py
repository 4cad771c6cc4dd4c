"""The generator of the pages of `docs/reference/` that come from the code."""
