"""A model that is trained here and sampled by an inference server: vLLM, SGLang or llama.cpp's.

Only the settings are imported here, because the rest needs torch.
"""

from coadapt.models.served.settings import Server

__all__ = ["Server"]
