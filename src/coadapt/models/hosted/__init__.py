"""Models behind an HTTP API, in the OpenAI or the Anthropic protocol."""

from coadapt.models.hosted.client import HostedModel
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.hosted.wallet import Wallet, WalletEmpty

__all__ = ["Endpoint", "HostedModel", "Wallet", "WalletEmpty"]
