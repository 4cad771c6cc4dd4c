"""Tool descriptions in full."""

from host import Json


def describe(tool: Json) -> Json:
    """A tool's name, description and parameters, as the model is to see them."""
    return tool
