"""Inference-time alignment: wrap a model in a decoder that searches over its replies or steers them."""

from coadapt.decode.decoders import Decoders
from coadapt.decode.settings import Decoding

__all__ = ["Decoders", "Decoding"]
