"""`python -m tests.faults 0 1000` runs those seeds, and `python -m tests.faults 17` tells the story of one."""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter

from tests.faults.checker import Broken
from tests.faults.ordeal import Ordeal


def tell(seed):
    ordeal = Ordeal(seed)
    try:
        ordeal.run()
    finally:
        print(ordeal.story(), flush=True)


def sweep(seeds):
    tally, failures = Counter(), Counter()
    gc.freeze()
    for seed in seeds:
        ordeal = Ordeal(seed)
        try:
            ordeal.run()
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            failures[error.args[0] if isinstance(error, Broken) else f"{type(error).__name__} in {place}"] += 1
            print(f"seed {seed} ({ordeal.plot.dialect} {ordeal.plot.features}): {place}: {error}", flush=True)
        tally += ordeal.tally
    print(", ".join(f"{name} {count}" for name, count in sorted(tally.items())))
    print(f"{len(seeds)} seeds in {time.process_time():.0f} s of CPU, {failures.total()} failed", dict(failures) or "")
    return bool(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?", help="the seed after the last")
    arguments = parser.parse_args()
    sys.exit(tell(arguments.first) if arguments.end is None else sweep(range(arguments.first, arguments.end)))
