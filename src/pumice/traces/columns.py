"""What the columns of a job log mean, from the names that people and Slurm give them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pumice.traces.public import PublicFormat

# Each field's names, best first, in lower case without separators or a unit.
_NAMES = {
    "id": "jobid id jobidraw jobnumber jobno uid instancesn",
    "name": "name jobname job workload",
    "submit": "submit submittime submitted submittedat submittedtime submitat submission submissiontime "
    "submittimestamp arrival arrivaltime arrived arrivedat created createdat creationtime "
    "creationtimestamp queued queuedat eligible timestamp time",
    "date": "submitdate submissiondate date",  # for a `submit` that has only the time of day
    "duration": "elapsedraw elapsed duration runtime runfor elapsedtime executiontime jobduration length walltime",
    "start": "start starttime started startedat startdate scheduledtime scheduledat",
    "end": "end endtime ended endedat enddate finish finishtime finished finishedat completedat completiontime "
    "deletiontime deletedat",
    "limit": "expectedruntime expectedduration expected estimate estimatedruntime timelimitraw timelimit limit "
    "requestedtime maxruntime walltimelimit",
    "checkpoint-interval": "checkpointinterval checkpointevery",
    "start-up-time": "startuptime startup",
    "gpus": "gpus numgpus numgpu ngpus ngpu gpucount gpunum totalgpus numberofgpus gpusrequested requestedgpus "
    "gpurequest numgpusalloc nvidiacomgpu allocgres gres gpu",  # beside a count, `gpu` is the model
    "gpus-per-node": "gpuspernode gpusperpod gpusperworker gpusperreplica reqgres",
    "gpu-share": "gpufraction gpushare",
    "model": "gpumodel gputype gpuproduct gpuspec acceleratortype",
    "cpus": "alloccpus ncpus cpus cores numcpus numcpu cpucount cpunum cpucores totalcpus vcpus numcoresalloc "
    "reqcpus cpurequest cpu",
    "cpus-per-node": "cpuspernode cpusperpod cpusperworker cpusperreplica corespernode",
    "memory": "memory mem ram reqmem memoryrequest",
    "memory-per-node": "memorypernode memoryperpod memoryperworker mempernode memperpod memperworker",
    "nodes": "allocnodes nnodes nodes numnodes nodecount nodenum numnodesalloc reqnodes workers numworkers workernum "
    "replicas pods",
    "tres": "alloctres tres",
    "requested-tres": "reqtres",
    "queue": "queue queuename account vc virtualcluster tenant team project organization partition",
    "user": "user username owner",
    "priority": "priority",
    "state": "state status jobstate podphase",
}
FIELDS = tuple(_NAMES)

SECONDS_IN = {
    name: seconds
    for names, seconds in (
        ("ns nanos nanoseconds", 1e-9),
        ("us micros microseconds", 1e-6),
        ("ms msec millis milliseconds", 0.001),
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
PARTS_IN = dict.fromkeys(("m", "milli", "millis", "millicores"), 1000) | dict.fromkeys(("percent", "pct"), 100)
"""How many of a unit make one CPU or GPU."""

_RANKS = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
_UNITS: dict[str, Mapping[str, float]] = {
    **dict.fromkeys(
        ("submit", "duration", "start", "end", "limit", "checkpoint-interval", "start-up-time"), SECONDS_IN
    ),
    **dict.fromkeys(("memory", "memory-per-node"), BYTES_IN),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpu-share", "cpus", "cpus-per-node"), PARTS_IN),
}
_OWN_UNITS = {"elapsedraw": "s", "timelimitraw": "min"}


class Column(NamedTuple):
    """A column of a job log that is read."""

    position: int
    title: str
    unit: str  # what its title says that bare numbers count, if anything


def find_columns(
    titles: Sequence[str],
    chosen: Mapping[str, str],
    public: PublicFormat | None = None,
    ruled_out: Collection[tuple[str, int]] = (),
) -> dict[str, Column]:
    """By field. `chosen` has titles that the user gave for fields; an empty one says to do without the field.

    `ruled_out` has each field and position where the values have shown that a title misleads.
    """
    own = {field: each for field, each in public.columns.items() if field not in chosen} if public else {}
    chosen_words = {field: words_of(title) for field, title in chosen.items()}
    ranked: dict[str, tuple[int, Column]] = {}
    for position, title in enumerate(titles):
        words = words_of(title)
        meanings = [(field, -1) for field, wanted in chosen_words.items() if wanted and wanted in (words, words[:-1])]
        meanings = meanings or [(field, -1) for field, (name, _) in own.items() if words == words_of(name)]
        for field, rank in meanings or _meanings(words):
            is_allowed = rank < 0 or (field not in chosen and (field, position) not in ruled_out)
            if is_allowed and (field not in ranked or rank < ranked[field][0]):
                unit = words[-1] if words[-1] in _UNITS.get(field, ()) else _OWN_UNITS.get("".join(words), "")
                ranked[field] = rank, Column(position, title, unit or (own[field][1] if field in own else ""))
    _read_second_gpu_column(titles, ranked, {*chosen}, ruled_out)
    if "submit" not in ranked and "date" in ranked:
        ranked["submit"] = ranked.pop("date")
    # A wall time is as often what was asked for as what was used, and a length need not be a time at all.
    if {"duration", "start", "end"} <= ranked.keys() and ranked["duration"][0] >= _RANKS["length"][1]:
        del ranked["duration"]
    return {field: ranked[field][1] for field in FIELDS if field in ranked}


def words_of(title: str) -> list[str]:
    apart = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", title[:100]))
    return re.findall(r"[^\W_]+", apart.casefold().replace("%", " percent"))


def _read_second_gpu_column(
    titles: Sequence[str],
    ranked: dict[str, tuple[int, Column]],
    chosen: Collection[str],
    ruled_out: Collection[tuple[str, int]],
) -> None:
    """Beside a count, `gpu` is the model and `gpu_milli` is the part of each card."""
    taken = {column.position for _, column in ranked.values()}
    for position, title in enumerate(titles):
        words = words_of(title)
        field = {("gpu",): "model", ("gpu", "milli"): "gpu-share"}.get(tuple(words))
        if field and field not in chosen and position not in taken and (field, position) not in ruled_out:
            ranked.setdefault(field, (0, Column(position, title, "".join(words[1:]))))


def _meanings(words: list[str]) -> list[tuple[str, int]]:
    if whole := _RANKS.get("".join(words)):
        return [whole]
    stem = _RANKS.get("".join(words[:-2] if words[-2:-1] == ["in"] else words[:-1]))
    return [stem] if stem and (words[-1] in _UNITS.get(stem[0], ()) or words[-1] == "utc") else []
