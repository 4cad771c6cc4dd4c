"""A tool loop on each official SDK, written as its manual has it: each reply goes back as it was received."""

import json

import anthropic
import openai

SYSTEM, QUESTION = "You do sums.", "Add 2 and 3."
SCHEMA = {
    "type": "object",
    "properties": {"first": {"type": "integer"}, "second": {"type": "integer"}},
    "required": ["first", "second"],
}
ADD = {"name": "add", "description": "Add two numbers."}
LIMIT = 2000
USAGE = {"include_usage": True}


class Client:
    """Asks `QUESTION` in one protocol. `sent` has each request's body, as it left the SDK."""

    def __init__(self, origin, key, model, streamed):
        self.sent = []
        self._origin, self._key, self._model, self._streamed = origin, key, model, streamed

    def _options(self, sdk):
        hooks = {"request": [lambda request: self.sent.append(json.loads(request.content))]}
        # Loading the certificates would take longer than all the rest, and loopback has no TLS.
        http_client = sdk.DefaultHttpxClient(event_hooks=hooks, verify=False, trust_env=False)
        return {"api_key": self._key, "max_retries": 0, "http_client": http_client}


class Chat(Client):
    route = "/chat/completions"

    def answer(self, **settings):
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
        tools = [{"type": "function", "function": ADD | {"parameters": SCHEMA}}]
        settings |= {"model": self._model, "tools": tools, "max_completion_tokens": LIMIT}
        with openai.OpenAI(base_url=f"{self._origin}/v1", **self._options(openai)) as client:
            while (message := self._ask(client, messages=messages, **settings)).get("tool_calls"):
                messages.append(message)
                for call in message["tool_calls"]:
                    total = sum(json.loads(call["function"]["arguments"]).values())
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(total)})
        return message["content"]

    def _ask(self, client, **request):
        if not self._streamed:
            return client.chat.completions.create(**request).choices[0].message.to_dict()
        # The SDK's own accumulator fails on the calls of Gemini, which have no `index`.
        message = {"role": "assistant"}
        for chunk in client.chat.completions.create(stream=True, **{"stream_options": USAGE} | request):
            for choice in chunk.choices:
                _add_delta(message, choice.delta.to_dict(exclude_none=True))
        return message


def _add_delta(message, delta):
    delta.pop("role", None)
    for call in delta.pop("tool_calls", []):
        call.pop("index", None)
        if call.get("id"):
            message.setdefault("tool_calls", []).append(call)
        else:
            message["tool_calls"][-1]["function"]["arguments"] += call["function"]["arguments"]
    for name, value in delta.items():
        message[name] = message[name] + value if name in message else value


class Responses(Client):
    route = "/responses"

    def answer(self, **settings):
        items = [{"role": "user", "content": QUESTION}]
        settings |= {"model": self._model, "instructions": SYSTEM, "store": False, "max_output_tokens": LIMIT}
        settings["tools"] = [{"type": "function", **ADD, "parameters": SCHEMA, "strict": False}]
        with openai.OpenAI(base_url=f"{self._origin}/v1", **self._options(openai)) as client:
            while True:
                reply = self._ask(client, input=items, **settings)
                if not (calls := [item for item in reply.output if item.type == "function_call"]):
                    return reply.output_text
                items += reply.output
                for call in calls:
                    total = sum(json.loads(call.arguments).values())
                    items.append(
                        {"type": "function_call_output", "call_id": call.call_id, "output": str(total)}
                    )

    def _ask(self, client, **request):
        if not self._streamed:
            return client.responses.create(**request)
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()


class Messages(Client):
    route = "/messages"

    def answer(self, **settings):
        messages = [{"role": "user", "content": QUESTION}]
        settings |= {"model": self._model, "system": SYSTEM, "max_tokens": LIMIT}
        settings["tools"] = [ADD | {"input_schema": SCHEMA}]
        with anthropic.Anthropic(base_url=self._origin, **self._options(anthropic)) as client:
            while (reply := self._ask(client, messages=messages, **settings)).stop_reason == "tool_use":
                results = [
                    {"type": "tool_result", "tool_use_id": use.id, "content": str(sum(use.input.values()))}
                    for use in reply.content
                    if use.type == "tool_use"
                ]
                messages += [
                    {"role": "assistant", "content": reply.content},
                    {"role": "user", "content": results},
                ]
        return "".join(block.text for block in reply.content if block.type == "text")

    def _ask(self, client, **request):
        if not self._streamed:
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()
