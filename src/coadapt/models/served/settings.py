"""The project file's `[model.server]` table."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from coadapt.core.record import Record
from coadapt.models.hosted.endpoint import checked_url


class Server(Record):
    """vLLM and SGLang are already running at `url`. llama.cpp's server is started by `command`."""

    kind: Literal["vllm", "sglang", "llama.cpp"]
    url: str | None = None
    command: tuple[str, ...] = ()
    api_key_env: str | None = None
    """The variable that holds the key. Without it, no key is sent."""
    patience_s: float = Field(default=600, ge=0)
    timeout_s: float = Field(default=600, gt=0)
    concurrency: int = Field(default=64, ge=1)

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
