"""The operating system's sandbox for whole programs."""
