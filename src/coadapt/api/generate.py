"""`generate`: answer one prompt with one decoding method."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.errors import BadInput
from coadapt.core.media import Media, type_of
from coadapt.core.part import validate
from coadapt.decode import Decoding
from coadapt.runtime.bare_model import File, Table, open_bare_model
from coadapt.runtime.waiting import wait_for


def generate(
    prompt: str,
    model: File | Table,
    decoding: Table | None = None,
    adapter: File | None = None,
    *,
    images: Sequence[File] = (),
    **sampling: Any,
) -> Reply:
    """Return a model's reply to one prompt, using a decoding method. No project is needed.

    Args:
        prompt: The user's message.
        model: A local model's name or folder, or a dict with the keys of `[model]`.
        decoding: A dict with the keys of `[decoding]`. By default no decoder is used.
        adapter: A PEFT folder, or an adapter file that coadapt wrote, to apply to the model.
        images: Image files to send with the prompt.
        **sampling: Fields of `Request`, such as `temperature`, `max_tokens` and `seed`.

    Example:
        ```python
        reply = coadapt.generate("Name a colour.", "HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=16)
        print(reply.message.content)
        ```
    """
    if not prompt.strip():
        raise BadInput("The prompt is empty. Give the text that the model is to answer.")
    media = tuple(map(_image, [images] if isinstance(images, File) else images))
    messages = (Message(role="user", content=prompt, media=media),)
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


def _image(file: File) -> Media:
    path = Path(file).expanduser()
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise BadInput(f"Cannot read the image {file}: {error.strerror}.") from None
    if not type_of(data).startswith("image/"):
        raise BadInput(f"The image {file} is missing, or is not a PNG, JPEG, GIF or WebP file.")
    return Media.of(data, type_of(data), path.name)
