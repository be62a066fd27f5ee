"""`python -m tests.faults 0 1000` runs those seeds, and `python -m tests.faults 17` prints the log of one."""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter

from tests.faults.checker import Violation
from tests.faults.run import FaultRun


def print_log(seed):
    run = FaultRun(seed)
    try:
        run.run()
    finally:
        print(run.log(), flush=True)


def run_seeds(seeds):
    counts, failures = Counter(), Counter()
    gc.freeze()
    for seed in seeds:
        run = FaultRun(seed)
        try:
            run.run()
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            failures[error.args[0] if isinstance(error, Violation) else f"{type(error).__name__} in {place}"] += 1
            story = run.inputs.dialect, *run.inputs.features, run.inputs.theme, run.inputs.plot
            print(f"seed {seed} ({', '.join(filter(None, story))}): {place}: {error}", flush=True)
        counts += run.counts
    print(", ".join(f"{name} {count}" for name, count in sorted(counts.items())))
    print(f"{len(seeds)} seeds in {time.process_time():.0f} s of CPU, {failures.total()} failed", dict(failures) or "")
    return bool(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?", help="the seed after the last")
    arguments = parser.parse_args()
    sys.exit(print_log(arguments.first) if arguments.end is None else run_seeds(range(arguments.first, arguments.end)))
