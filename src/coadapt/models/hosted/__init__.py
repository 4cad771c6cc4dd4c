"""Models behind an HTTP API that speaks the OpenAI or the Anthropic protocol."""

from coadapt.models.hosted.client import HostedModel
from coadapt.models.hosted.cost_limit import CostLimit, CostLimitReached
from coadapt.models.hosted.endpoint import Endpoint

__all__ = ["CostLimit", "CostLimitReached", "Endpoint", "HostedModel"]
