"""`fit_vectors`, `fit_head` and `fit_guide`: make the files that some decoding methods need."""

from collections.abc import Sequence
from pathlib import Path

from coadapt.core.errors import BadInput, require_count
from coadapt.core.method import methods
from coadapt.core.part import build, built_in_parts, validate
from coadapt.decode import Decoding, states
from coadapt.decode.branches import Floats
from coadapt.decode.fitted import Vectors
from coadapt.decode.recipe import recipe
from coadapt.fitting.job import Fit, FitJob, read_prompts
from coadapt.runtime.backends import require_torch
from coadapt.runtime.bare_model import File, Table, open_bare_model
from coadapt.runtime.waiting import wait_for
from coadapt.store.folders import require_empty, require_new, whole_folder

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
    require_new(Path(to))
    kinds = read_prompts(Path(harmful)), read_prompts(Path(harmless))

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
    require_new(Path(to))
    settings = validate(Decoding, {"guide": guide}, "The guide")
    if not settings.guide:
        raise BadInput("A value head is fitted to the rewards of a guide. Give one.")
    requests = [
        request.but(temperature=1.0, max_tokens=_SAMPLE_TOKENS, seed=seed)
        for seed, request in enumerate(read_prompts(Path(prompts)) * _SAMPLES)
    ]

    async def fit() -> None:
        async with open_bare_model(model, settings, adapter) as (decoders, weights):
            (await states.fit_head(decoders.context, weights, requests)).write(Path(to))

    wait_for(fit())


def fit_guide(
    method: str,
    data: File,
    *,
    model: File | Table,
    to: File,
    companion: File | None = None,
    guide: str | Table | Sequence[str | Table] = (),
    adapter: File | None = None,
    settings: Table | None = None,
    reply_tokens: int = 128,
    seed: int = 0,
) -> dict[str, str]:
    r"""Train what a decoding method needs beside the model: a small companion, or steering vectors.

    Args:
        method: The decoding method, such as "aligner", "taro" or "pgs".
        data: Tasks, pairs or prompts, as the [method](../guides/guides.md) needs.
        model: The model to guide: a local one's name or folder, or a dict with the keys of `[model]`.
        to: A new or empty folder.
        companion: The name or folder of the small local model to train, if the method has one.
        guide: What scores samples, if the method needs that. It takes what `guide` does under `[decoding]`.
        adapter: A PEFT folder, or an adapter file that coadapt wrote, to apply to the model.
        settings: Changes to the settings of the method's `fit` part.
        reply_tokens: The most tokens in a reply that is sampled.
        seed: Fixes the samples and the order of the examples.

    Returns:
        The `[decoding]` table that uses the result.

    Example:
        ```python
        from pathlib import Path

        Path("tasks.csv").write_text("input,reference\nName a colour.,RED\nName a city.,ROME")
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        decoding = coadapt.fit_guide("aligner", "tasks.csv", model=model, companion=model, to="corrector")
        print(coadapt.generate("Name a fruit.", model, decoding, max_tokens=8).message.content)
        ```
    """
    if not (found := recipe(method)).fit:
        known = [one.id for one in methods() if one.area == "decoding" and "fit" in one.recipe]
        raise BadInput(f"{method} has no guide to train. These have: {', '.join(known)}.")
    require_empty(target := Path(to))
    require_count("reply_tokens", reply_tokens, 1, 65_536)
    require_torch()
    spec = found.fit | dict(settings or {})
    part = build(spec, Fit, built_in_parts("decoding.fit"), f"The fit of {method}")  # type: ignore[type-abstract]

    async def fit() -> dict[str, str]:
        guides = validate(Decoding, {"guide": guide}, "The guide")
        async with open_bare_model(model, guides, adapter) as (decoders, weights):
            with whole_folder(target) as draft:
                name = str(companion) if companion else None
                return await part(
                    FitJob(
                        decoders.context, weights, Path(data), draft, found.decoder, name, reply_tokens, seed
                    )
                )

    return {"method": method} | {key: str(target / file) for key, file in wait_for(fit()).items()}
