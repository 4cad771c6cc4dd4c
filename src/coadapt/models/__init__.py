"""Models that answer requests: local, hosted and served ones, their chat formats, and an HTTP server."""
