"""A page as bytes. Users' text reaches it only as JSON, and its script puts that in text nodes only."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files

import msgspec

from pumice.api.wire import Json
from pumice.report.comparison.figures import Comparison
from pumice.report.comparison.text import caveats, sections
from pumice.report.comparison.thresholds import Verdict
from pumice.report.history.records import SIZES, Reason, Row, Run
from pumice.report.streaming import FORMAT_VERSION

# They make one module, in this order.
_SCRIPTS = (
    *("words", "elements", "model", "axis", "address", "polling"),
    *("use", "story", "timeline", "waits", "map", "lists", "comparison", "main"),
)
_ROWS_IN_A_PIECE = 1000


def simulation_page(run: Run) -> Iterator[bytes]:
    return _document(data([run], {}), _policy())


def comparison_page(runs: Sequence[Run], comparison: Comparison, verdicts: Sequence[Verdict]) -> Iterator[bytes]:
    told = {
        "sections": [section._asdict() for section in sections(comparison)],
        "caveats": list(caveats(comparison)),
        "verdicts": [{"text": str(verdict), "failed": verdict.is_crossed} for verdict in verdicts],
    }
    return _document(data(runs, {"comparison": told}), _policy())


def live_page() -> tuple[bytes, str]:
    """The page, and its content security policy."""
    policy = f"{_policy()}; connect-src 'self'"
    return b"".join(_document([b"null"], policy)), policy


def data(runs: Sequence[Run], more: Json) -> Iterator[bytes]:
    """One JSON document, in pieces that each take about a millisecond. No history may change between them."""
    yield _open({"formatVersion": FORMAT_VERSION, "sizes": SIZES, **more}) + b'"runs":['
    for index, (label, history, reasons, cut_short) in enumerate(runs):
        times = {"origin": history.origin, "horizon": history.horizon, "now": history.now}
        yield b"," * bool(index) + _open({"label": label, "cutShort": cut_short, **times})
        for name, table in history.tables.items():
            yield from _table(name, table.row_type, list(table.rows))
            yield b","
        yield from _table("reasons", Reason, reasons)
        yield b"}"
    yield b"]}"


def _open(fields: Json) -> bytes:
    return msgspec.json.encode(fields)[:-1] + b","


def _table(name: str, row_type: type[Row], rows: Sequence[Row]) -> Iterator[bytes]:
    yield b'\n"%s":%s"rows":[' % (name.encode(), _open({"fields": row_type.__struct_fields__}))
    for first in range(0, len(rows), _ROWS_IN_A_PIECE):
        yield b",\n" * bool(first) + msgspec.json.encode(rows[first : first + _ROWS_IN_A_PIECE])[1:-1]
    yield b"]}"


def _document(json: Iterable[bytes], policy: str) -> Iterator[bytes]:
    before, after = _asset("page.html").split("{data}")
    yield before.replace("{policy}", policy).replace("{style}", _asset("page.css")).encode()
    for piece in json:
        # Only a `<` can end a script element or change how it is read, and in JSON it occurs only within strings.
        yield piece.replace(b"<", b"\\u003c")
    yield after.replace("{script}", _script()).encode()


def _policy() -> str:
    """Nothing runs, and nothing is loaded, but the page's own style and script."""
    style, script = (b64encode(sha256(text.encode()).digest()).decode() for text in (_asset("page.css"), _script()))
    return (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _script() -> str:
    return "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)


@cache
def _asset(name: str) -> str:
    return files("pumice.report.html").joinpath("assets", name).read_text(encoding="utf-8")
