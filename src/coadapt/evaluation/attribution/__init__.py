"""Where the gain came from: studies of a finished run."""
