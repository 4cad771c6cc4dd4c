"""Shorter tool descriptions."""

from host import Json


def describe(tool: Json) -> Json:
    """The first sentence of a tool's description, and its parameters with nothing but their types."""
    summary = tool["description"].strip().split("\n")[0].split(". ")[0]
    return {"name": tool["name"], "description": summary, "parameters": _bare(tool["parameters"])}


def _bare(schema: Json) -> Json:
    bare = {key: value for key, value in schema.items() if key not in ("description", "title", "default")}
    if "properties" in schema:
        bare["properties"] = {name: _bare(inner) for name, inner in schema["properties"].items()}
    return bare
