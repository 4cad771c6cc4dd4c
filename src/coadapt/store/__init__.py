"""Runs on disk: SQLite for records, and files named by their hash."""
