"""Caps on memory and CPU time, so that a test of a limit fails when the limit does, and harms nothing else."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

_STATM = Path("/proc/self/statm")


class Overrun(BaseException):
    """No handler in pumice takes it for a fault of one object."""


@contextmanager
def capped(*, cpu_seconds=10, more_mib=512):
    """Memory is capped only on Linux."""

    def interrupt(*_):
        raise Overrun(f"it took over {cpu_seconds} s of CPU time")

    memory, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, interrupt)
    if _STATM.exists():
        in_use = int(_STATM.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + more_mib * 2**20, memory[1]))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, memory)
