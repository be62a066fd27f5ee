"""Logs, one line a record, for people or as JSON. A message is a fixed phrase, and what varies goes in fields."""

from __future__ import annotations

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

_PLAIN = re.compile(r"[\w./:@+-]+", re.ASCII)


def about(**fields: Any) -> dict[str, Any]:
    """The `extra` of a record."""
    return {"fields": fields}


def log_to_standard_error(*, as_json: bool, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("pumice").setLevel(logging.DEBUG if verbose else logging.INFO)


class _Formatter(logging.Formatter):
    """Formats a log record as text or as JSON."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level, message = record.levelname.lower(), record.getMessage()
        fields: dict[str, Any] = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["trace"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message} | fields)
        pairs = "".join(f" {name}={_shown(str(value))}" for name, value in fields.items())
        return f"{time} {level:<7} {message if message.isprintable() else json.dumps(message)}{pairs}"


def _shown(text: str) -> str:
    """Quoted where it could break the line or be taken for a terminal's command."""
    return text if _PLAIN.fullmatch(text) else json.dumps(text)
