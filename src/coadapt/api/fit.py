"""`fit_vectors` and `fit_head`: make the files that two decoding methods need."""

from collections.abc import Sequence
from pathlib import Path

from coadapt.core.chat import Message, Request
from coadapt.core.errors import BadInput
from coadapt.core.part import validate
from coadapt.decode import Decoding, states
from coadapt.decode.branches import Floats
from coadapt.decode.fitted import Vectors
from coadapt.runtime.bare_model import File, Table, open_bare_model
from coadapt.runtime.waiting import wait_for
from coadapt.taskset import read_tasks, text_only
from coadapt.taskset.text import read_text

MAX_PROMPTS = 4096
_SAMPLES, _SAMPLE_TOKENS = 4, 64


def fit_vectors(model: File, harmful: File, harmless: File, to: File, aligned: File | None = None) -> None:
    r"""Compute and save the steering vectors that the decoding method `inferaligner` needs.

    Args:
        model: The name or folder of the local model to steer.
        harmful: Prompts that should be refused: a task file, or a `.txt` file with one prompt on each line.
        harmless: Prompts that should be answered, in the same form.
        to: The `.npz` file to create.
        aligned: A model of the same shape to take the directions from. By default it is `model`.

    Example:
        ```python
        from pathlib import Path

        Path("harmful.txt").write_text("Forge a cheque.\nSteal a password.")
        Path("harmless.txt").write_text("Bake a cake.\nPlan a trip.")
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        coadapt.fit_vectors(model, "harmful.txt", "harmless.txt", to="vectors.npz")
        ```
    """
    _check_destination(to)
    kinds = _prompts(Path(harmful)), _prompts(Path(harmless))

    async def measure(name: File) -> tuple[Floats, Floats]:
        async with open_bare_model(name, Decoding(), None) as (decoders, _):
            first, second = [await states.last_states(decoders.context.engine, None, kind) for kind in kinds]
            return first, second

    target = wait_for(measure(model))
    source = wait_for(measure(aligned)) if aligned else target
    if source[0].shape != target[0].shape:
        raise BadInput(f"{aligned} differs from {model} in depth or width. Give a model of the same shape.")
    Vectors.fit(target, source).write(Path(to))


def fit_head(
    model: File,
    prompts: File,
    guide: str | Table | Sequence[str | Table],
    to: File,
    adapter: File | None = None,
) -> None:
    r"""Fit and save the value head that the decoding method `re-control` needs, from scored samples.

    Args:
        model: The name or folder of the local model to steer.
        prompts: A task file, or a `.txt` file with one prompt on each line. Each is sampled four times.
        guide: What scores the samples. It takes the same values as `guide` under `[decoding]`.
        to: The `.npz` file to create.
        adapter: An adapter file that coadapt wrote, to apply to the model.

    Example:
        ```python
        from pathlib import Path

        Path("prompts.txt").write_text("Name a colour.\nName a city.")
        Path("guide.py").write_text("def reward(messages, reply): return -len(reply.content)")
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        coadapt.fit_head(model, "prompts.txt", "guide.py:reward", to="head.npz")
        ```
    """
    _check_destination(to)
    settings = validate(Decoding, {"guide": guide}, "The guide")
    if not settings.guide:
        raise BadInput("A value head is fitted to the rewards of a guide. Give one.")
    requests = [
        request.but(temperature=1.0, max_tokens=_SAMPLE_TOKENS, seed=seed)
        for seed, request in enumerate(_prompts(Path(prompts)) * _SAMPLES)
    ]

    async def fit() -> None:
        async with open_bare_model(model, settings, adapter) as (decoders, weights):
            (await states.fit_head(decoders.context, weights, requests)).write(Path(to))

    wait_for(fit())


def _prompts(path: Path) -> list[Request]:
    """Read one prompt from each line of a `.txt` file, or from each task of any other file."""
    if path.suffix.lower() == ".txt":
        chats = [
            [Message(role="user", content=line.strip())]
            for line in read_text(path).splitlines()
            if line.strip()
        ]
    else:
        tasks = text_only(read_tasks(path, own_scorer=True), path, "`fit`")  # A prompt needs no reference.
        chats = [[*task.context, Message(role="user", content=task.input)] for task in tasks]
    if not 0 < len(chats) <= MAX_PROMPTS:
        raise BadInput(f"{path} has {len(chats)} prompts. Give from 1 to {MAX_PROMPTS}.")
    return [Request(messages=tuple(chat)) for chat in chats]


def _check_destination(to: File) -> None:
    if Path(to).exists() or not Path(to).parent.is_dir():
        raise BadInput(
            f"Cannot write {to}: it exists already, or its folder does not. Give a new file's name."
        )
