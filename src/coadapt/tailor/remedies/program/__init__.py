"""Edits for a user's own program: to the overlay on its requests, and to its editable prompt files."""

from coadapt.tailor.remedies.program.proposals import overlay_proposals

__all__ = ["overlay_proposals"]
