import logging
import sys

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

log: FilteringBoundLogger = structlog.get_logger()


class Relay(logging.Handler):
    """For libraries' own logs. One may repeat itself at every span, so each line is told once."""

    def __init__(self) -> None:
        super().__init__()
        self._told: set[object] = set()

    def emit(self, record: logging.LogRecord) -> None:
        line = record.pathname, record.lineno
        if record.name == "asyncio" and record.exc_info:
            log.error(record.getMessage(), exc_info=record.exc_info)
        elif line not in self._told:
            self._told.add(line)
            log.warning(record.getMessage(), library=record.name)


def configure_logs(service: str, level: str) -> None:
    """JSON lines on stderr, or coloured text if that is a terminal."""
    renderers: list[structlog.typing.Processor] = (
        [structlog.dev.ConsoleRenderer()]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _with_trace_id,
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelName(level.upper())),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.getLogger().addHandler(Relay())
    structlog.contextvars.bind_contextvars(service=service)


def _with_trace_id(_logger: object, _method: str, entry: EventDict) -> EventDict:
    """Turns `trace=` a traceparent into the id that tracing tools search by."""
    if traceparent := entry.pop("trace", ""):
        entry["trace_id"] = traceparent.split("-")[1]
    return entry
