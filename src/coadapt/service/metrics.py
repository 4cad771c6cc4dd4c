"""What a server counts, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from coadapt.project.choosing import short
from coadapt.service.router import Router

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics(Collector):
    def __init__(self, router: Router) -> None:
        self.router, self.registry = router, CollectorRegistry()
        self.registry.register(self)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"coadapt_{name}", text, labels, registry=self.registry)

        self.requests = counter("requests", "Requests that an agent answered or failed.", "agent", "outcome")
        self.tokens = counter("tokens", "Tokens that the replies took, read and written.")
        self.usd = counter("usd", "What the replies cost, in US dollars.")
        self.feedback = counter("feedback", "Feedback that was stored through this server.")
        self.unrecorded = counter("unrecorded", "Exchanges that could not be recorded.")
        self.changes = counter("agent_changes", "Changes of the current agent.")
        self.runs = counter("runs", "Runs that this server started.", "outcome")
        self.in_flight = Gauge("coadapt_requests_in_flight", "Requests under way.", registry=self.registry)
        self.learning = Gauge("coadapt_runs_in_flight", "Its runs under way.", registry=self.registry)
        self.seconds = Histogram(
            "coadapt_request_seconds", "The time to a whole reply.", buckets=_SECONDS, registry=self.registry
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        router = self.router
        shares = GaugeMetricFamily(
            "coadapt_agent_share", "Each agent's share of new users.", labels=["agent"]
        )
        shares.add_metric([short(router.current.agent)], 1 - router.share if router.canary else 1)
        if router.canary:
            shares.add_metric([short(router.canary.agent)], router.share)
        yield shares
