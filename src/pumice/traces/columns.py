"""What the columns of a job log mean, from the names that people and Slurm give them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Each field's names, best first, in lower case without separators or a unit.
_NAMES = {
    "id": "jobid id jobidraw jobnumber jobno uid",
    "name": "name jobname job workload",
    "submit": "submit submittime submitted submittedat submittedtime submitat submission submissiontime "
    "submittimestamp arrival arrivaltime arrived arrivedat created createdat creationtime "
    "creationtimestamp queued queuedat eligible timestamp time",
    "date": "submitdate submissiondate date",  # for a `submit` that has only the time of day
    "duration": "elapsedraw elapsed duration runtime runfor elapsedtime executiontime jobduration length walltime",
    "start": "start starttime started startedat startdate",
    "end": "end endtime ended endedat enddate finish finishtime finished finishedat completedat completiontime",
    "limit": "expectedruntime expectedduration expected estimate estimatedruntime timelimitraw timelimit limit "
    "requestedtime maxruntime walltimelimit",
    "gpus": "gpus numgpus numgpu ngpus ngpu gpucount gpunum totalgpus numberofgpus gpusrequested requestedgpus "
    "nvidiacomgpu allocgres gres gpu",  # beside a count, `gpu` is the model
    "gpus-per-node": "gpuspernode gpusperpod gpusperworker gpusperreplica reqgres",
    "model": "gpumodel gputype gpuproduct gpuspec acceleratortype",
    "cpus": "alloccpus ncpus cpus cores numcpus numcpu cpucount cpunum cpucores totalcpus vcpus reqcpus cpu",
    "memory": "memory mem ram reqmem",
    "nodes": "allocnodes nnodes nodes numnodes nodecount nodenum reqnodes workers numworkers replicas pods",
    "tres": "alloctres tres",
    "requested-tres": "reqtres",
    "queue": "queue queuename account vc virtualcluster tenant team project partition",
    "user": "user username owner",
    "priority": "priority",
    "state": "state status",
}
FIELDS = tuple(_NAMES)

SECONDS_IN = {
    name: seconds
    for names, seconds in (
        ("ms millis milliseconds", 0.001),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", 86400.0),
    )
    for name in names.split()
}
# As in Slurm, a G of memory is a GiB.
BYTES_IN = {"b": 1, "bytes": 1} | {
    letter + suffix: 1024**power for power, letter in enumerate("kmgtp", 1) for suffix in ("", "b", "i", "ib")
}

_RANKS = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
_TIMES = ("submit", "duration", "start", "end", "limit")
_OWN_UNITS = {"elapsedraw": "s", "timelimitraw": "min"}


class Column(NamedTuple):
    """A column of a job log that is read."""

    position: int
    title: str
    unit: str  # what its title says that bare numbers count, if anything


def find_columns(titles: Sequence[str], chosen: Mapping[str, str]) -> dict[str, Column]:
    """By field. `chosen` has titles that the user gave for fields; an empty one says to do without the field."""
    ranked: dict[str, tuple[int, Column]] = {}
    chosen_words = {field: _words(title) for field, title in chosen.items()}
    for position, title in enumerate(titles):
        words = _words(title)
        meanings = [(field, -1) for field, wanted in chosen_words.items() if wanted and wanted in (words, words[:-1])]
        for field, rank in meanings or _meanings(words):
            if (rank < 0 or field not in chosen) and (field not in ranked or rank < ranked[field][0]):
                unit = words[-1] if words[-1] in _units(field) else _OWN_UNITS.get("".join(words), "")
                ranked[field] = rank, Column(position, title, unit)
    taken = {column.position for _, column in ranked.values()}
    for position, title in enumerate(titles) if "model" not in chosen else ():
        if _words(title) == ["gpu"] and position not in taken:
            ranked.setdefault("model", (0, Column(position, title, "")))
    if "submit" not in ranked and "date" in ranked:
        ranked["submit"] = ranked.pop("date")
    # A wall time is as often what was asked for as what was used, and a length need not be a time at all.
    if {"duration", "start", "end"} <= ranked.keys() and ranked["duration"][0] >= _RANKS["length"][1]:
        del ranked["duration"]
    return {field: ranked[field][1] for field in FIELDS if field in ranked}


def _meanings(words: list[str]) -> list[tuple[str, int]]:
    if whole := _RANKS.get("".join(words)):
        return [whole]
    stem = _RANKS.get("".join(words[:-2] if words[-2:-1] == ["in"] else words[:-1]))
    return [stem] if stem and (words[-1] in _units(stem[0]) or words[-1] == "utc") else []


def _units(field: str) -> Mapping[str, float]:
    return SECONDS_IN if field in _TIMES else BYTES_IN if field == "memory" else {}


def _words(title: str) -> list[str]:
    apart = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", title[:100]))
    return re.findall(r"[^\W_]+", apart.casefold())
