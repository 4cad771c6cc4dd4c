"""All that is public, as one fact a line. An addition adds lines, and any other change loses one."""

import asyncio
import inspect
import json
from unittest.mock import AsyncMock

import aiohttp
import typer
from pydantic import BaseModel

import coadapt
import coadapt.guard
from coadapt.cli.main import app
from coadapt.loop import recipe as search
from coadapt.models.http import server
from coadapt.pages import live
from coadapt.project.settings import ProjectFile
from coadapt.training import recipe as training


def surface():
    return sorted(
        {*_python(), *command_facts("coadapt", typer.main.get_command(app)), *_routes(), *_project_file()}
    )


def _python():
    for module in (coadapt, coadapt.guard):
        for name in module.__all__:
            yield from python_facts(f"python {module.__name__}.{name}", getattr(module, name))


def python_facts(name, value):
    yield name
    if not inspect.isclass(value):
        yield from _arguments(name, value)
        return
    if value is coadapt.Project:  # Its other members serve coadapt itself, and the manual does not show them.
        yield from (*_arguments(name, value), *_arguments(f"{name}.read", value.read))
        return
    if issubclass(value, BaseModel):
        yield from schema_facts(name, value.model_json_schema(), written=False)
    elif issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
    for base in (base for base in value.__mro__ if base.__module__.startswith("coadapt")):
        for member in {*vars(base), *inspect.get_annotations(base)} - {"model_config"}:
            if not member.startswith("_"):
                yield f"{name}.{member}"
                if inspect.isfunction(method := vars(base).get(member)):
                    yield from _arguments(f"{name}.{member}", method)


def _arguments(name, function):
    parameters = inspect.signature(function).parameters.values()
    needed = [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    yield f"{name} {'is awaited, and ' * inspect.iscoroutinefunction(function)}needs ({', '.join(needed)})"
    for place, parameter in enumerate(parameters):
        default = parameter.default
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({parameter.name}) is in place {place}"
        if parameter.kind >= parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({parameter.name})" + (f" = {default!r}" if _is_plain(default) else "")


def command_facts(name, command):
    yield f"command {name} needs ({', '.join(p.opts[0] for p in command.params if p.required)})"
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for p in command.params:
        for spelling in [f"<{arguments.index(p)}>"] if p in arguments else [*p.opts, *p.secondary_opts]:
            yield f"command {name} {spelling}" + (f" = {p.default!r}" if _is_plain(p.default) else "")
            yield from (f"command {name} {spelling} {choice}" for choice in p.type_descriptor.choices or ())
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_facts(f"{name} {word}", inner)


def schema_facts(name, schema, written, above=(), definitions=None):
    """The keys and types of a JSON Schema. For what users have `written`, its defaults and demands too."""
    definitions = definitions or schema.get("$defs", {})

    def inner(suffix, part, *through):
        return schema_facts(name + suffix, part, written, (*above, *through), definitions)

    if written and "default" in schema and _is_plain(schema["default"]):
        yield f"{name} = {json.dumps(schema['default'])}"
    if (target := schema.get("$ref")) and target not in above:
        yield from inner("", definitions[target.rpartition("/")[2]], target)
    for option in schema.get("anyOf", schema.get("oneOf", ())):
        yield from inner("", option)
    values = schema.get("enum", [schema["const"]] if "const" in schema else [])
    yield from (f"{name} may be {json.dumps(value)}" for value in values)
    if "type" in schema and not values:
        yield f"{name}: {schema['type']}"
    if written and "properties" in schema:
        yield f"{name} needs ({', '.join(sorted(schema.get('required', ())))})"
    for key, part in schema.get("properties", {}).items():
        yield from inner(f".{key}", part)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from inner("[]", schema[key])


def _project_file():
    for fact in schema_facts("key project", ProjectFile.model_json_schema(), written=True):
        # The judge's model is written flat, in [judge] itself.
        if not fact.startswith(("key project.judge.model ", "key project.judge.model:")):
            yield fact.replace("project.judge.model.", "project.judge.")
    for table, recipe, settings in (
        ("train", training, training.TrainRecipe),
        ("search", search, search.SearchRecipe),
    ):
        yield from (f"key project.{table}.{key}" for key in settings.model_fields)
        for slot, parts in recipe.SLOTS.items():
            yield from (f"key project.{table}.{slot} may use {part}" for part in parts.parts)
    yield from (f"method {method.area} {method.id}" for method in coadapt.methods())


def _routes():
    for route in live._application(AsyncMock(), "").router.routes():
        yield f"http ui {route.method} {route.resource.canonical}"
    yield from asyncio.run(_answered())


async def _answered():
    """The model server has one handler for every path, so it is asked."""
    asked = [*(("POST", path) for path in server._ROUTES), ("GET", "/models"), ("GET", "/models/NAME")]
    async with (
        server.serve_models(standing=server.Standing(AsyncMock(spec=[]))) as served,
        aiohttp.ClientSession() as session,
    ):
        replies = {
            f"http serve {verb} {prefix}{path}": await session.request(
                verb, served.url + prefix + path, json={}
            )
            for verb, path in asked
            for prefix in ("", "/v1")
        }
    return [line for line, reply in replies.items() if reply.status != 404]


def _is_plain(value):
    return isinstance(value, str | int | float)
