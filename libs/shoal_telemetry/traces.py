from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_PROPAGATOR = TraceContextTextMapPropagator()


class Tracer:
    def __init__(self, service: str) -> None:
        provider = TracerProvider(resource=Resource({SERVICE_NAME: f"shoal-{service}"}))
        self._tracer = provider.get_tracer("shoal")

    @contextmanager
    def span(self, name: str, parent: str = "") -> Iterator[str]:
        """Yields the new span's W3C traceparent, to be sent along with messages."""
        context = _PROPAGATOR.extract({"traceparent": parent}) if parent else None
        with self._tracer.start_span(name, context, record_exception=False) as span:
            carrier: dict[str, str] = {}
            _PROPAGATOR.inject(carrier, trace.set_span_in_context(span))
            yield carrier.get("traceparent", "")
