"""Turns a client's tools into the plain functions that every model can call, and its calls back."""

from collections.abc import Sequence

from coadapt.core.chat import Tool, ToolCall
from coadapt.core.errors import BadRequest
from coadapt.core.original import Body
from coadapt.models.http.reading import Reading
from coadapt.models.http.wire import ClientTool
from coadapt.models.json_text import write_arguments


class Toolset:
    """The tools of one request.

    A tool in a namespace goes by its own name, or by `namespace__name` if another tool has that name. A
    free-text tool is a function of one string, `input`.
    """

    def __init__(self, reading: Reading) -> None:
        self.declared: dict[str, ClientTool] = {}
        self._reading = reading
        self._tools: list[Tool] = []

    def add(self, spec: Body, *, free_text: bool = False, namespace: Body | None = None) -> None:
        """Add the tool that has the `name`, `description` and `parameters` of `spec`."""
        own, parameters = spec.get("name"), _free_text(spec) if free_text else spec.get("parameters")
        if not (own and isinstance(own, str) and isinstance(parameters, dict | None)):
            self._reading.cannot_translate("a tool with no name, or whose parameters are no JSON object")
            return
        space = str(namespace.get("name")) if namespace else ""
        name = f"{space}__{own}" if space and own in self.declared else own
        texts = ((namespace or {}).get("description"), spec.get("description"))
        tool = Tool(name=name, description="\n\n".join(str(text) for text in texts if text), parameters={})
        # Large schemas are slow to validate, and these were parsed from JSON just now.
        self._tools.append(tool.but(parameters=parameters or {"type": "object", "properties": {}}))
        self.declared[name] = ClientTool(own, space, free_text)

    def name_of(self, name: str, namespace: object) -> str:
        """The name by which the model knows a client's tool."""
        return f"{namespace}__{name}" if namespace and f"{namespace}__{name}" in self.declared else name

    def choose(self, mode: str | None, names: Sequence[str] = ()) -> Body:
        """A request's `tools` and `tool_choice`. Where the choice names tools, only those are offered."""
        # Otherwise the choice may well be of a tool that was left out.
        if not self._reading.untranslatable:
            if unknown := set(names) - self.declared.keys():
                raise BadRequest(f"tool_choice names {min(unknown)!r}, which is not among the tools.")
            if mode == "required" and not self._tools:
                raise BadRequest("tool_choice requires a tool call, but there are no tools.")
        offered = [tool for tool in self._tools if not names or tool.name in names]
        # A plain `auto` asks for nothing, so an overlay may still require a first call.
        return {"tools": offered or None, "tool_choice": None if mode == "auto" and not names else mode}


def free_text_of(call: ToolCall) -> str:
    """The input of a call to a free-text tool."""
    given = call.arguments.get("input") if isinstance(call.arguments, dict) else None
    return given if isinstance(given, str) else write_arguments(call.arguments)


def _free_text(spec: Body) -> Body:
    text = {"type": "string"}
    match spec.get("format"):
        case {"definition": str(rules)} | {"grammar": {"definition": str(rules)}}:
            text["description"] = f"It must match this grammar:\n{rules}"
    return {"type": "object", "properties": {"input": text}, "required": ["input"]}
