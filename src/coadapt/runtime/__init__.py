"""Open what a project needs in order to run: its models, the kernel, the scorer and any workers."""
