"""`generate`: answer one prompt with one decoding method."""

from typing import Any

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.errors import BadInput
from coadapt.core.part import validate
from coadapt.decode import Decoding
from coadapt.runtime.bare_model import File, Table, open_bare_model
from coadapt.runtime.waiting import wait_for


def generate(
    prompt: str,
    model: File | Table,
    decoding: Table | None = None,
    adapter: File | None = None,
    **sampling: Any,
) -> Reply:
    """Return a model's reply to one prompt, using a decoding method. No project is needed.

    Args:
        prompt: The user's message.
        model: A local model's name or folder, or a dict with the keys of `[model]`.
        decoding: A dict with the keys of `[decoding]`. By default no decoder is used.
        adapter: An adapter file that coadapt wrote, to apply to the model.
        **sampling: Fields of `Request`, such as `temperature`, `max_tokens` and `seed`.

    Example:
        ```python
        reply = coadapt.generate("Name a colour.", "HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=16)
        print(reply.message.content)
        ```
    """
    if not prompt.strip():
        raise BadInput("The prompt is empty. Give the text that the model is to answer.")
    messages = (Message(role="user", content=prompt),)
    request = validate(Request, {"messages": messages, **sampling}, "The request")
    settings = validate(Decoding, dict(decoding or {}), "The decoding")
    if settings.choose:
        raise BadInput("Choosing among methods takes tasks, as in `coadapt evolve`. Here, give one `method`.")

    async def answer() -> Reply:
        async with open_bare_model(model, settings, adapter) as (decoders, weights):
            if settings.method and not weights and decoders.needs_adapter(settings.fixed):
                raise BadInput(
                    f"Here {settings.method} compares an adapter with its base model. Give `adapter`."
                )
            return await decoders.model(weights, settings.fixed)(request)

    return wait_for(answer())
