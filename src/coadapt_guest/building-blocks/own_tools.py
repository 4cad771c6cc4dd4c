"""Tools that the harness itself carries out. They touch nothing outside it, so the kernel never sees them."""

from host import Json


def _tool(name: str, description: str, properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "parameters": parameters}


def _argument(call: Json, name: str) -> str:
    return str(call["arguments"].get(name, "")) if isinstance(call["arguments"], dict) else ""
