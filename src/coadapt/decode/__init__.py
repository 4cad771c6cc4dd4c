"""Inference-time alignment: a model goes in, and a model that searches or steers comes out."""

from coadapt.decode.decoders import Decoders
from coadapt.decode.settings import Decoding

__all__ = ["Decoders", "Decoding"]
