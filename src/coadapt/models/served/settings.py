"""The project file's `[model.server]` table."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from coadapt.core.record import Record
from coadapt.models.hosted.endpoint import checked_url


class Server(Record):
    """An inference server that samples the model while coadapt trains it locally.

    vLLM and SGLang must already be running at `url`. coadapt starts llama.cpp's server itself, by `command`.

    Example:
        ```toml
        [model]
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        server = { kind = "vllm", url = "http://127.0.0.1:8000" }
        ```
    """

    kind: Literal["vllm", "sglang", "llama.cpp"]
    """Which server it is."""
    url: str | None = None
    """The address of a running vLLM or SGLang server. It is stored with the run, so it may have no query."""
    command: tuple[str, ...] = ()
    """The command that starts llama.cpp's server, such as `["llama-server", "--model", "model.gguf"]`. It
    runs in the project's folder, and coadapt adds `--host` and `--lora`."""
    api_key_env: str | None = None
    """The environment variable that holds the API key. If it is left out, no key is sent."""
    patience_s: float = Field(default=600, ge=0)
    """How many seconds a call is retried, counted from its first failure, before the run stops."""
    timeout_s: float = Field(default=600, gt=0)
    """How many seconds one request may take, and how long llama.cpp's server may take to start."""
    concurrency: int = Field(default=64, ge=1)
    """The most requests in flight at once. Fewer are sent while the server is overloaded."""

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and "?" in url:
            raise ValueError("this URL is stored with the run, so leave out its query; see api_key_env")
        return url and checked_url(url).rstrip("/").removesuffix("/v1")

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        if self.kind != "llama.cpp" and (self.command or not self.url):
            raise ValueError(f"give the `url` of a running {self.kind} server, and no `command`")
        if self.kind == "llama.cpp" and (self.url or not self.command):
            raise ValueError(
                "llama.cpp loads adapters only as it starts, so coadapt has to start it. In place of `url`, "
                'give command = ["llama-server", "--model", "model.gguf"]'
            )
        return self

    def __str__(self) -> str:
        return f"The {self.kind} server" + (f" at {self.url}" if self.url else "")
