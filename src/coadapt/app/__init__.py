"""The public API: the only place where a project file becomes objects."""
