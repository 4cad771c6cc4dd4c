"""Has pydantic-ai write the body of a request, since it keeps track of what each model takes.

The library gets an HTTP client that hands the request back instead of sending it. So everything, whether it
was written here or by a user's program, leaves through one metered connection and is read by one reader.

Importing this module takes over a second, so that waits until a `Writer` is needed.
"""

import json
import warnings
from typing import Any, NoReturn, cast

import httpx2
from pydantic_ai.exceptions import ModelAPIError, UserError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from coadapt.core.chat import Request
from coadapt.core.errors import Unsupported
from coadapt.core.original import Body, ProtocolName
from coadapt.core.record import JsonObject
from coadapt.models.hosted.connection import ANTHROPIC_VERSION
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.hosted.library_chat import library_chat

_NOWHERE = "http://coadapt.invalid"
_MOST_STOPS = 4
_ANY_OBJECT = {"type": "object"}
_FEATURE_HEADERS = ("anthropic-beta", "openai-beta")


class _Written(BaseException):
    """Carries a request out of the SDK, which would take an `Exception` for a failed connection."""

    def __init__(self, request: httpx2.Request) -> None:
        self.request = request


class Writer:
    """Writes requests for one model in one protocol."""

    def __init__(self, endpoint: Endpoint, protocol: ProtocolName) -> None:
        # coadapt gives its own notice, once, of each setting that a model does not take.
        warnings.filterwarnings("ignore", r"(Sampling parameters|The `\w+` setting) .* not supported")
        warnings.filterwarnings("ignore", r"Model '.*' is deprecated by its provider")
        self._endpoint, self._protocol = endpoint, protocol
        self._model = (_anthropic if protocol == "anthropic" else _openai)(endpoint, protocol)
        profile: dict[str, Any] = dict(self._model.profile)
        self.reasons = bool(
            profile.get("thinking_enabled_by_default") or profile.get("thinking_always_enabled")
        )
        self.takes_forced_call = profile.get("supports_forced_tool_choice") is not False
        self.needs_responses = bool(profile.get("openai_chat_function_tools_require_reasoning_off"))
        self._has_cache = bool(profile.get("supports_cache"))
        self._takes_late_system = protocol != "anthropic" or bool(
            profile.get("supports_inline_system_prompts")
        )

    async def write(self, request: Request, marks_cache: bool) -> tuple[Body, dict[str, str]]:
        """Return the body, and the headers that choose features. Tools' names must be legal already."""
        marks_cache &= self._has_cache
        chat = library_chat(request.messages, marks_cache, self._takes_late_system)
        try:
            await self._model.request(chat, self._settings(request, marks_cache), self._parameters(request))
        except _Written as written:
            headers = written.request.headers
            return json.loads(written.request.content), {
                k: headers[k] for k in _FEATURE_HEADERS if k in headers
            }
        except (UserError, ModelAPIError, RuntimeError, ValueError) as error:
            raise Unsupported(f"{self._endpoint} cannot take this request: {error}") from None
        raise AssertionError("the library answered without a request")

    def _settings(self, request: Request, marks_cache: bool) -> ModelSettings:
        # Anthropic refuses blank stop strings. Those that are not sent are applied to the reply.
        stops = [stop for stop in request.stop if stop.strip() or self._protocol != "anthropic"]
        is_forced = request.tool_choice == "required" and self.takes_forced_call
        choice = "required" if is_forced else "none" if request.tool_choice == "none" else None
        settings = {
            "max_tokens": request.max_tokens,
            "temperature": min(request.temperature, 1.0)
            if self._protocol == "anthropic"
            else request.temperature,
            "top_p": request.top_p if request.top_p < 1 else None,
            "seed": request.seed,
            "stop_sequences": stops[:_MOST_STOPS] or None,
            "tool_choice": choice if request.tools else None,
            "parallel_tool_calls": request.options.get("parallel_tool_calls"),
            "openai_logprobs": request.top_logprobs is not None or None,
            "openai_top_logprobs": request.top_logprobs,
            "openai_store": False if self._protocol == "responses" else None,
            # Writing to a cache costs extra, so a chat is cached only if tools are likely to make it go on.
            "cache": {"messages": bool(request.tools)} if marks_cache else None,
        }
        return cast(ModelSettings, {name: value for name, value in settings.items() if value is not None})

    def _parameters(self, request: Request) -> ModelRequestParameters:
        tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            for tool in request.tools
        ]
        if request.json_schema is None:
            return ModelRequestParameters(function_tools=tools)
        if request.json_schema == _ANY_OBJECT and self._protocol == "anthropic":
            raise Unsupported(f"{self._endpoint} cannot honour JSON mode. Give `response_format` a schema.")
        return ModelRequestParameters(
            function_tools=tools,
            output_mode="prompted" if request.json_schema == _ANY_OBJECT else "native",
            output_object=OutputObjectDefinition(
                request.json_schema, "reply", strict=self._is_strict(request.json_schema)
            ),
            prompted_output_template=False,
        )

    def _is_strict(self, schema: JsonObject) -> bool | None:
        """OpenAI enforces a schema only if it is marked as strict, which only some schemas may be."""
        if self._protocol == "anthropic":
            return None
        transformer = OpenAIJsonSchemaTransformer(schema)
        transformer.walk()
        return transformer.is_strict_compatible


def _hand_back(request: httpx2.Request) -> NoReturn:
    raise _Written(request)


def _sdk_options() -> dict[str, Any]:
    http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(_hand_back), trust_env=False)
    # Anthropic's SDK refuses long replies without a stream, unless it has a timeout of the caller's.
    return {"api_key": "none", "base_url": _NOWHERE, "http_client": http_client, "timeout": 1}


def _anthropic(endpoint: Endpoint, protocol: ProtocolName) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(**_sdk_options(), default_headers={"anthropic-version": ANTHROPIC_VERSION})
    provider = AnthropicProvider(anthropic_client=client)
    return AnthropicModel(
        endpoint.name, provider=provider, profile=ModelProfile(supports_json_schema_output=True)
    )


def _openai(endpoint: Endpoint, protocol: ProtocolName) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    client, name = AsyncOpenAI(**_sdk_options()), endpoint.served_by
    # A model that the library does not know is asked all the same, and may refuse for itself.
    profile: Any = {"supports_json_schema_output": True, "supports_json_object_output": True}
    provider: Any
    if name in ("openai", "azure", "ollama") or (name == "openrouter" and "/" in endpoint.name):
        provider = infer_provider_class(str(name))(openai_client=client)  # type: ignore[call-arg]
    else:
        provider = OpenAICompatibleProvider("compatible", openai_client=client)
        profile |= {"json_schema_transformer": None, "openai_chat_supports_max_completion_tokens": False}
    if protocol == "responses":
        profile |= {"openai_supports_encrypted_reasoning_content": True}
        return OpenAIResponsesModel(endpoint.name, provider=provider, profile=profile)
    kind = OpenRouterModel if provider.name == "openrouter" else OpenAIChatModel
    return kind(endpoint.name, provider=provider, profile=profile)
