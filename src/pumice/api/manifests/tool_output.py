"""What Helm and kubectl print round their manifests, and what a pipe or a redirection then saves with them."""

from __future__ import annotations

import re

_OPENINGS = (
    # warnings and logs
    *(r"WARNING: ", r"[Ww]arning: ", r"\w+\.go:\d+: ", r"[IWE]\d{4} [\d:.]+ ", r"(?:time=\S+ )?level=[A-Z]+ "),
    # Helm, as it fetches a chart and its dependencies
    *(r"Pulled: ", r"Digest: ", r"Saving \d+ charts", r"Downloading \S+ from repo", r"Deleting outdated charts"),
    *(r"Hang tight while", r"Getting updates for", r"\.\.\.Successfully got an update", r"Update Complete\."),
    r'Release "[^"\n]*" (?:does not exist|has been upgraded)',
)
_REMARKS = re.compile(rf"(?:\s*+(?:{'|'.join(_OPENINGS)}).*\n)++".encode())
_RELEASE = re.compile(rb"NAME: .*\nLAST DEPLOYED: ")
_SECTION = re.compile(rb"^(?:HOOKS|MANIFEST):\r?$", re.MULTILINE)
_NOTES = re.compile(rb"^NOTES:\r?$", re.MULTILINE)
_FAILURE = re.compile(rb"(?:[Ee]rror(?: from server.*?)?: |The connection to the server |Unable to connect to ).*")


def without_tool_output(data: bytes) -> bytes:
    """The manifests alone, each on the line where it stood."""
    start = remarks.end() if (remarks := _REMARKS.match(data)) else 0
    if _RELEASE.match(data, start) and (first := _SECTION.search(data, start)):  # from `--dry-run` or `helm get all`
        start, notes = first.start(), _NOTES.search(data, first.start())
        manifests = _SECTION.sub(b"", data[start : notes.start() if notes else None])
    else:
        manifests = data[start:]
    return b"\n" * data.count(b"\n", 0, start) + manifests if start else data


def failure_in(data: bytes) -> str:
    """The message of a command that failed, if that is what the text begins with."""
    failure = _FAILURE.match(data[:500].lstrip())
    return failure[0].decode(errors="replace").strip() if failure else ""
