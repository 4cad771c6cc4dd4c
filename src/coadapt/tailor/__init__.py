"""Harness improvers: find where a harness fails, and edit it."""
