"""ClusterUsageRecord and UsageRecord: the stored accounts. Amounts are GPU-seconds, and days are in UTC."""

from __future__ import annotations

import msgspec

from pumice.api.wire import Wire

VERSION = 1
"""Of the rows. Whatever the version, `RecordHeader` keeps its fields and their meaning."""


class Use(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    """One day of one namespace's work in one queue, on one flavor."""

    day: str
    queue: str
    namespace: str = ""
    flavor: str = ""
    allocated: float = 0
    lost: float = 0  # a part of `allocated`. A later record may add to it, for the day on which the work was done
    start_up: float = 0  # another part. A later record takes from it what turns out to be lost
    entitled: float = 0
    borrowed: float = 0
    jobs: int = 0  # that started
    wait_seconds: float = 0  # of those, in all
    longest_wait_seconds: float = 0

    def add(self, other: Use) -> None:
        self.allocated += other.allocated
        self.lost += other.lost
        self.start_up += other.start_up
        self.entitled += other.entitled
        self.borrowed += other.borrowed
        self.jobs += other.jobs
        self.wait_seconds += other.wait_seconds
        self.longest_wait_seconds = max(self.longest_wait_seconds, other.longest_wait_seconds)


class Capacity(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    """One day of the cluster's GPUs, and why some of them were not allocated."""

    day: str
    total: float = 0
    down: float = 0
    reserved: float = 0
    idle_while_jobs_waited: float = 0

    def add(self, other: Capacity, times: float = 1) -> None:
        self.total += other.total * times
        self.down += other.down * times
        self.reserved += other.reserved * times
        self.idle_while_jobs_waited += other.idle_while_jobs_waited * times


class Period(Wire, frozen=True):
    """What was counted between two times."""

    since: str = ""
    until: str = ""
    use: tuple[Use, ...] = ()
    capacity: tuple[Capacity, ...] = ()


class RecordHeader(Wire, frozen=True):
    """The fields of a ClusterUsageRecord's `spec` that the scheduler keeps decoded."""

    version: int = 0
    pool: str = ""  # each node pool's pumice has its own series of records
    began: str = ""  # the `since` of the first of that series
    since: str = ""
    until: str = ""


class ClusterUsageRecordBody(Wire, frozen=True):
    """A ClusterUsageRecord. Its `spec` is also a `Period`, of about a day."""

    spec: RecordHeader = RecordHeader()


class UsageRecordSpec(Wire, frozen=True):
    """One namespace's rows of a month's ClusterUsageRecords, by the name of each."""

    version: int = 0
    periods: dict[str, Period] = {}
