"""An agent in service: who answers each request, what is recorded, and how a new agent takes over."""
