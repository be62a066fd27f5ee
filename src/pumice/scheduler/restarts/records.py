"""What the next process must know of a restart, since the pods that showed it will have gone.

It is an annotation on the gang's Queue. A tenant could forge one on a PodGroup, and the PodGroup may be deleted.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import ClassVar, Generic, TypeVar

import msgspec

from pumice.api.decoding import decode
from pumice.api.effects import Patch
from pumice.api.errors import FieldError
from pumice.api.kinds import POD, QUEUE
from pumice.api.objects import Owner
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, spell
from pumice.api.store import Store
from pumice.cluster.gangs import GangKey
from pumice.framework.writes import Write, Writes


class Record(msgspec.Struct, frozen=True):
    """The room that a gang had when it lost a member."""

    prefix: ClassVar[str] = "scheduling.pumice/restart-v1-"
    most_bytes: ClassVar[int] = 128 * 1024  # for one Queue: half of what Kubernetes allows for all its annotations

    kind: str
    group: str  # NAMESPACE/NAME
    controller: Owner | None  # of its pods
    until: float
    had: dict[str, int] | None
    members: list[tuple[Amounts, list[str]]]  # each size of pod, with the node of each such pod

    def stand_ins(self) -> Iterator[tuple[Pod, str]]:
        """A pod of each member's size, with its node."""
        for size, (amounts, nodes) in enumerate(self.members):
            requests = {name: spell(name, amount) for name, amount in amounts}
            spec = {"containers": [{"name": "main", "resources": {"requests": requests}}]}
            metadata = {"namespace": self.group.partition("/")[0], "name": "stand-in"}
            with suppress(FieldError):
                pod = decode(POD, msgspec.json.encode({"metadata": metadata, "spec": spec}))
                for index, node in enumerate(nodes):
                    key = f"{self.group} {self.kind} {size} {index}"  # no real pod has a space in its name
                    yield msgspec.structs.replace(pod, key=key, uid=key), node


RecordT = TypeVar("RecordT", bound=Record)


class Records(Generic[RecordT]):
    """Keeps the Queues' annotations in step with the restarts that are under way."""

    def __init__(self, store: Store, writes: Writes, sort: type[RecordT]) -> None:
        self._store, self._writes, self._sort = store, writes, sort
        self._wanted: dict[str, dict[str, str]] = {}  # by queue
        self._unsaved: dict[str, None] = {}
        self._writing: set[str] = set()

    def read(self) -> Iterator[RecordT]:
        """Those that are not `put` again are removed by the next `save`."""
        for queue in self._store.of(QUEUE).values():
            for text in self._ours(queue.annotations).values():
                self._unsaved[queue.name] = None
                with suppress(msgspec.DecodeError):
                    yield msgspec.json.decode(text, type=self._sort)

    def put(self, queue: str, key: GangKey, record: RecordT) -> None:
        wanted, text = self._wanted.get(queue, {}), msgspec.json.encode(record).decode()
        if len(text) + sum(len(name) + len(other) for name, other in wanted.items()) <= record.most_bytes:
            self._wanted[queue], self._unsaved[queue] = wanted | {self._name(key): text}, None

    def remove(self, key: GangKey) -> None:
        name = self._name(key)
        for queue in [queue for queue, wanted in self._wanted.items() if wanted.pop(name, None)]:
            self._unsaved[queue] = None
            if not self._wanted[queue]:
                del self._wanted[queue]

    def save(self) -> None:
        """One write at a time for each Queue, so that a removal cannot overtake what it removes."""
        for name in [name for name in self._unsaved if name not in self._writing]:
            del self._unsaved[name]
            if (queue := self._store.get(QUEUE, name)) is None:
                continue
            if (stored := self._ours(queue.annotations)) != (wanted := self._wanted.get(name, {})):
                self._writing.add(name)
                patch = Patch(queue, {"metadata": {"annotations": dict.fromkeys(stored) | wanted}})
                self._writes.send(patch, partial(self._write_ended, name))

    def _write_ended(self, name: str, write: Write) -> None:
        self._writing.remove(name)
        if write.failure is not None:
            self._unsaved[name] = None
        self.save()

    def _name(self, key: GangKey) -> str:
        return self._sort.prefix + sha256(f"{key[0].api_version} {key[1]}".encode()).hexdigest()[:16]

    def _ours(self, annotations: Mapping[str, str]) -> dict[str, str]:
        return {name: text for name, text in annotations.items() if name.startswith(self._sort.prefix)}
