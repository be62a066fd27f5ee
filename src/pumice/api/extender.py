"""Scheduler extenders: services that are asked over HTTP."""

from __future__ import annotations

from dataclasses import dataclass, field

from pumice.api.pod import Pod


@dataclass(frozen=True)
class Tls:
    """An extender's TLS settings. Data wins over a file. Files are read for each connection pool, so may come late."""

    insecure: bool = False
    server_name: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_data: bytes = b""
    cert_data: bytes = b""
    key_data: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Service:
    """How to reach an extender, whatever protocol it speaks."""

    url: str
    timeout_seconds: float = 5.0
    tls: Tls = Tls()


@dataclass(frozen=True)
class Extender:
    """An extender that speaks kube-scheduler's protocol. A verb is empty if it does not serve it."""

    service: Service
    filter_verb: str = ""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: int = 0
    knows_nodes: bool = False  # names and UIDs do, in place of whole nodes and victims
    ignorable: bool = False
    resources: frozenset[str] = frozenset()  # with none, it manages every pod

    @property
    def advises(self) -> bool:
        """Whether a pod that it manages waits for it before it is placed."""
        return bool(self.filter_verb or self.prioritize_verb)

    @property
    def filters_victims(self) -> bool:
        """Whether it is asked before others are evicted for a pod that it manages."""
        return bool(self.preempt_verb)

    def manages(self, pod: Pod) -> bool:
        return not self.resources or any(not self.resources.isdisjoint(each.requests) for each in pod.spec.containers)


@dataclass(frozen=True)
class VolcanoExtender(Extender):
    """An extender that speaks Volcano's protocol. Its `preempt_verb` is either of the two that filter victims."""

    preemptable_verb: str = ""
    reclaimable_verb: str = ""
    enqueueable_verb: str = ""
    enqueued_verb: str = ""
    ready_verb: str = ""
    overused_verb: str = ""
    allocate_verb: str = ""
    deallocate_verb: str = ""
    open_verb: str = ""
    close_verb: str = ""

    @property
    def tracks_allocations(self) -> bool:
        """Whether it must know where a pod will go, before the pod goes there."""
        return bool(self.allocate_verb or self.deallocate_verb or self.ready_verb)

    @property
    def advises(self) -> bool:
        return (
            super().advises or self.tracks_allocations or bool(self.overused_verb or self.open_verb or self.close_verb)
        )

    @property
    def filters_victims(self) -> bool:
        return super().filters_victims or bool(self.overused_verb or self.ready_verb)
