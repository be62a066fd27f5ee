"""Calling a user's plugin so that whatever it raises or returns comes back as a sound answer or a `Fault`.

The scheduler asks about a few nodes at a time, as they change. A user's plugin is asked about all of them at once, and
its answer is kept until something that it reads changes. So a fault is the same fault for every node, whichever were
asked about, and fails the pod as a whole.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from traceback import extract_tb, format_exception_only
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from pumice.api.pod import Pod
from pumice.api.wire import printable
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.jobs import Job
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache
from pumice.framework.plugin import MAX_SCORE
from pumice.plugins.custom import interface

T = TypeVar("T")

_LONGEST_FAULT = 300
_ANSWERS_KEPT = 256


class Fault(NamedTuple):
    """What went wrong in a user's plugin."""

    what: str


@dataclass(frozen=True)
class Custom:
    """A user's plugin, as a configuration names it."""

    name: str
    plugin: type[Any]
    arguments: bytes = b"{}"  # as JSON, which can be hashed

    def make(self) -> Any:
        return self.plugin(**msgspec.json.decode(self.arguments))


class _BadAnswerError(Exception):
    """An answer of the wrong type or range."""


def guarded(call: Callable[[], T]) -> T | Fault:
    try:
        return call()
    except _BadAnswerError as bad_answer:
        return Fault(printable(str(bad_answer)[:_LONGEST_FAULT]))
    except (Exception, SystemExit) as error:
        said = format_exception_only(error)[-1].strip()[:_LONGEST_FAULT]
        frames = extract_tb(error.__traceback__)
        theirs = next((each for each in frames if os.path.dirname(each.filename) != os.path.dirname(__file__)), None)
        return Fault(printable(said + (f" ({os.path.basename(theirs.filename)}:{theirs.lineno})" if theirs else "")))


class Guards(dict[Custom, "Guard"]):
    """A cluster has one instance of each user's plugin, whatever its roles and profiles."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster

    def __missing__(self, custom: Custom) -> Guard:
        guard = self[custom] = Guard(self._cluster, custom)
        return guard


class Guard:
    """One instance of a user's plugin, with its answers checked and cached."""

    def __init__(self, cluster: Cluster, custom: Custom) -> None:
        self._cluster = cluster
        self._plugin: Any = guarded(custom.make)
        self._reads: Reads = getattr(custom.plugin, "reads", Reads.NODE_NAME)
        self.reads_pods = bool(self._reads & (Reads.NODE_PODS | Reads.ALL_PODS))
        self._answers: LruCache[Hashable, Any] = LruCache(cluster.caches, _ANSWERS_KEPT)
        self._version = 0
        self._layout = self._node_position = NEVER

    def version(self) -> int:
        """Advances when a node changes in a way that the plugin reads."""
        table = self._cluster.nodes
        if self._layout != table.epoch or self._node_position != table.log.end:
            changes, aspects = table.log.since(self._node_position), (self._reads | Reads.NODE_NAME).value
            if self._layout != table.epoch or changes is None or any(changed & aspects for _, changed in changes):
                self._version += 1
            self._layout, self._node_position = table.epoch, table.log.end
        return self._version

    def ask(self, pod: Pod) -> Hashable | Fault | None:
        queue = self._cluster.job_of(pod, self._cluster.gang_of(pod)).queue.name
        notes = MappingProxyType(pod.labels), MappingProxyType(pod.annotations)
        shown = interface.Pod(pod.namespace, pod.name, *notes, queue, pod.priority, dict(pod.spec.requests.amounts))
        return self._call(lambda: _checked_ask(self._plugin.ask(shown)))

    def key(self, job: Job) -> float | Fault:
        obj = job.obj
        notes = MappingProxyType(obj.labels), MappingProxyType(obj.annotations)
        shown = interface.Job(obj.namespace, obj.name, *notes, job.queue.name, job.priority, obj.created)
        return self._call(lambda: _checked_key(self._plugin.key(shown)))

    def rejections(self, ask: Hashable) -> dict[str, Mask] | Fault:
        """By row."""
        return self._answer("reject", ask, _checked_rejections)

    def scores(self, ask: Hashable) -> Vector | Fault:
        """By row."""
        return self._answer("score", ask, _checked_scores)

    def _answer(self, method: str, ask: Hashable, sound: Callable[[Any, Mask], T]) -> T | Fault:
        key = method, ask, self.version(), self._cluster.placements.log.end if self.reads_pods else 0
        answer: T | Fault | None = self._answers.get(key)
        if answer is None:
            table = self._cluster.nodes
            shown = interface.Nodes(Nodes(table, np.flatnonzero(table.present)), self._reads)
            answer = self._call(lambda: sound(getattr(self._plugin, method)(ask, shown), table.present))
            self._answers.put(key, answer)
        return answer

    def _call(self, call: Callable[[], T]) -> T | Fault:
        return self._plugin if isinstance(self._plugin, Fault) else guarded(call)


def _checked_ask(ask: Any) -> Hashable | None:
    """Asks are hashed and compared all over the scheduler, where no code of a user's may run."""
    if ask is None or type(ask) in (bool, int, str, bytes) or (type(ask) is float and not math.isnan(ask)):
        plain: Hashable = ask
        return plain
    if isinstance(ask, tuple | frozenset):
        parts = [_checked_ask(part) for part in ask]
        if isinstance(ask, frozenset):
            return frozenset(parts)
        kind: Any = type(ask)  # a NamedTuple keeps its fields
        is_plain = kind.__eq__ is tuple.__eq__ and kind.__hash__ is tuple.__hash__
        return tuple.__new__(kind if is_plain else tuple, parts)
    raise _BadAnswerError(f"ask must return a number, a string, or a tuple or frozenset of those, not {_shown(ask)}")


def _checked_key(key: Any) -> float:
    if not isinstance(key, Real) or math.isnan(key):
        raise _BadAnswerError(f"key must return a number, not {_shown(key)}")
    return float(key)


def _checked_rejections(given: Any, present: Mask) -> dict[str, Mask]:
    if not isinstance(given, Mapping) or not all(type(reason) is str and reason for reason in given):
        raise _BadAnswerError(f"reject must return a dictionary from reasons to masks, not {_shown(given)}")
    expected = "reject must give each reason a boolean"
    return {printable(reason): _by_row(mask, "b", expected, present) for reason, mask in given.items()}


def _checked_scores(given: Any, present: Mask) -> Vector:
    scores = _by_row(given, "iuf", "score must return a number", present)
    if (outside := scores[~((scores >= 0) & (scores <= MAX_SCORE))]).size:
        raise _BadAnswerError(f"score must return numbers from 0 to {MAX_SCORE}, not {outside[0]}")
    return scores.astype(np.int32)


def _by_row(given: Any, kinds: str, expected: str, present: Mask) -> Vector:
    values, count = np.asarray(given), np.count_nonzero(present)
    if values.shape != (count,) or (count and values.dtype.kind not in kinds):
        got = f"{values.size} of {values.dtype}" if values.ndim else _shown(given)
        raise _BadAnswerError(f"{expected} for each of the {count} nodes, not {got}")
    spread = np.zeros(len(present), bool if kinds == "b" else float)
    spread[present] = values
    return spread


def _shown(value: Any) -> str:
    """Never with an address in it, since output is the same on every run."""
    return repr(value) if value is None or type(value) in (bool, int, float) else f"a {type(value).__name__}"
