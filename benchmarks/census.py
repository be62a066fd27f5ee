"""What a process holds, counted by the attribute that holds it.

`python -m benchmarks.census FILE ARGUMENT...` is the `pumice` command, but that SIGUSR1 has it write a census to FILE.
"""

import asyncio
import gc
import json
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from pumice.cli import main
from pumice.cluster.changes import Log
from pumice.framework.cached import LruCache

CAPPED = "capped: "
_OTHER_CAPS = ("NodeTable._coded", "EventRecorder._recent")
_UNCHANGING = (type, ModuleType, CodeType)


def census(roots: Iterable[object], *, sets_caps_apart: bool = False, but: Iterable[object] = ()) -> Counter[str]:
    """How many references each attribute of pumice's classes, or of the event loop, leads to, short of the next.

    With `sets_caps_apart`, what only a cache or log of limited size holds is counted under a name that says so.
    """
    counts: Counter[str] = Counter()
    seen = {id(each): each for each in but}
    due, capped = [(root, "", "") for root in roots], []
    while due or capped:
        obj, holder, cap = (due or capped).pop()
        if sets_caps_apart and isinstance(obj, asyncio.TimerHandle) and obj.cancelled():
            cap = f"{CAPPED}cancelled timers"  # asyncio sweeps them once they are half of 100 or more
        counts[cap or holder] += 1
        if id(obj) in seen or isinstance(obj, _UNCHANGING):
            continue
        seen[id(obj)] = obj
        is_cache = isinstance(obj, LruCache | Log) or hasattr(type(obj), "cache_info")
        if sets_caps_apart and not cap and (is_cache or holder in _OTHER_CAPS):
            cap = CAPPED + (holder or getattr(obj, "__qualname__", ""))
        parts = ((part, holder) for part in gc.get_referents(obj)) if is_cache else _parts(obj, holder)
        (capped if cap else due).extend((part, name, cap) for part, name in parts)
    return counts


def growing(censuses: Sequence[Mapping[str, int]]) -> dict[str, list[int]]:
    """The counts whose peak rose from each third of the censuses to the next. Some rise and fall between sweeps."""
    size = len(censuses) // 3
    thirds = censuses[-3 * size : -2 * size], censuses[-2 * size : -size], censuses[-size:]
    peaks = {name: [max(each.get(name, 0) for each in third) for third in thirds] for name in censuses[-1]}
    return {
        name: [first, second, last]
        for name, (first, second, last) in peaks.items()
        if first < second < last and last - first >= size and not name.startswith(CAPPED)
    }


def _parts(obj: object, holder: str) -> Iterator[tuple[object, str]]:
    kind = type(obj)
    if isinstance(obj, FunctionType):  # its globals would lead to everything
        yield from ((cell, holder) for cell in obj.__closure__ or ())
    elif isinstance(obj, dict):  # the collector leaves out keys that are strings
        yield from ((part, holder) for pair in dict.items(obj) for part in pair)
    elif isinstance(obj, asyncio.BaseEventLoop) or (
        kind.__module__.startswith("pumice.") and not isinstance(obj, tuple)
    ):
        names = {
            *getattr(obj, "__dict__", ()),
            *(name for each in kind.__mro__ for name in vars(each).get("__slots__", ())),
        }
        yield from ((getattr(obj, name, None), f"{kind.__name__}.{name}") for name in sorted(names - {"__weakref__"}))
    else:
        yield from ((part, holder) for part in gc.get_referents(obj))


def _of_this_process() -> Counter[str]:
    gc.callbacks.clear()  # one of them would freeze what survives, and so hide it
    gc.unfreeze()
    gc.collect()
    drivers = [each for each in gc.get_objects() if type(each).__module__ == "pumice.live.driver"]
    modules = [vars(module) for name, module in list(sys.modules.items()) if name.startswith("pumice.")]
    values = [value for names in modules for name, value in names.items() if not name.startswith("__")]
    return census([*values, *drivers], sets_caps_apart=True)


if __name__ == "__main__":
    target = Path(sys.argv.pop(1))

    def write(*_: object) -> None:
        if child := os.fork():  # so that counting takes none of the memory that is being watched
            os.waitpid(child, 0)
            return
        try:
            partial = target.with_suffix(".partial")
            partial.write_text(json.dumps(_of_this_process()))
            partial.rename(target)
        finally:
            os._exit(0)

    signal.signal(signal.SIGUSR1, write)
    main(prog_name="pumice")
