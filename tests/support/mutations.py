"""Whole inputs with a few fields changed to something awkward. A seed replays one.

`python -m tests.support.mutations FIRST_SEED CPU_SECONDS` tries one seed after another, and prints those that fail.
"""

import copy
import gzip
import json
import random
import re
import sys
import time
from functools import cache
from pathlib import Path
from unittest import mock

import yaml

from pumice.sim.whatif import adviser
from tests.support import operators
from tests.support.caps import Overrun, capped
from tests.support.cli import run

_ROOT = Path(__file__).parents[2]
_NUMBERS = [0, -1, 1, 3, 0.5, 10**9, 2**31 - 1, 2**31, 2**63 - 1, 2**64, -(2**63), 1e300]
TEXTS = [
    *("", " ", "x", "*", "/", ".", "a/b/c", "é\U0001f600", "\0", "\x1b[31m", "٣", "²", "a" * 5000, "9" * 5000),
    *("0", "-1", "1000000000", "9223372036854775807", "1e999", "1e999999999", "1e-999", "8Ei", "1n", "nan", "inf"),
    *("0s", "-1s", "1ns", "2562047h", "100%", "0%", "999999999%", "true", "null", "{}", "[]", "[null]", "[" * 5000),
    *("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:00", "root", "default", "(a+)+$"),
]
_SHAPES = [None, True, False, [], {}, [None], [{}], [[]], ["x"], {"x": None}, {"x": {}}, {"": ""}]
_TOKEN = re.compile(r"[0-9]+|[A-Za-z]+|.", re.DOTALL)


def _documents(*paths):
    return [each for path in paths for each in yaml.load_all(path.read_text(), yaml.CSafeLoader) if each]


@cache
def samples():
    """Pairs of manifests and configurations, which together use every kind."""
    found = []
    for case in _documents(*sorted(_ROOT.glob("tests/scenarios/*/*.yaml"))):
        configs = case.get("config") or []
        found.append(
            (case["objects"], [yaml.safe_load(each) for each in ([configs] if isinstance(configs, str) else configs)])
        )
    for path in sorted(_ROOT.glob("tests/conformance/cases/*.json.gz")):
        for case in json.loads(gzip.decompress(path.read_bytes()))["cases"][:3]:
            found.append((case.get("submitted", case["objects"]), [case["config"]] if case["config"] else []))
    nodes = _documents(_ROOT / "examples/gpu-cluster/nodes.yaml")
    found += [(nodes + _documents(path), []) for path in sorted(_ROOT.glob("examples/jobs/*.yaml"))]
    found.append((_documents(*sorted(_ROOT.glob("examples/dra/*.yaml"))), []))
    for make in operators.ALL:
        job = make("a", 3, run_for="1m")
        dumped = job | {"metadata": job["metadata"] | {"uid": "1"}}
        found += [([*nodes, operators.runtime(), each], []) for each in (job, dumped)]
    for case in _documents(_ROOT / "tests/limits/samples.yaml"):
        found += [(case["objects"], case.get("configs", []))] * 12
    return json.loads(json.dumps(found, default=lambda moment: moment.strftime("%Y-%m-%dT%H:%M:%SZ")))


def mutate(value, chance):
    """Changes one place inside a list or a mapping, and says how."""
    parent, key, path = chance.choice(list(_places(value, "")))
    if chance.random() < 0.08:
        del parent[key]
        return f"{path} left out"
    parent[key] = _awkward(parent[key], chance)
    return f"{path} = {parent[key]!r:.200}"


def _places(value, path):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        if key not in ("apiVersion", "kind", "image"):
            yield value, key, f"{path}/{key}"
            if isinstance(value[key], dict | list):
                yield from _places(value[key], f"{path}/{key}")


def _awkward(old, chance):
    """Mostly of the same type, since a wrong type is soon refused."""
    if chance.random() < 0.8:
        if isinstance(old, str) and len(tokens := _TOKEN.findall(old)) > 3 and chance.random() < 0.7:
            at = chance.randrange(len(tokens))  # inside an annotation that is a language of its own
            tokens[at] = str(chance.choice(_NUMBERS if tokens[at].isdigit() else TEXTS))
            return "".join(tokens)
        if isinstance(old, str | int | float):
            return chance.choice(TEXTS if isinstance(old, str) else _NUMBERS)
        if isinstance(old, list) and old:
            return chance.choice([[], old + copy.deepcopy(old), old[:1]])
    return copy.deepcopy(chance.choice(chance.choice([_SHAPES, _SHAPES, _NUMBERS, TEXTS])))


def fault_of(seed):
    """What went wrong, if the outcome is anything but a result or an input error."""
    chance = random.Random(seed)
    objects, configs = copy.deepcopy(chance.choice(samples()))
    target = chance.choice(configs) if configs and chance.random() < 0.2 else chance.choice(objects)
    changes = [f"{target.get('kind', 'configuration')}:"]
    if "metadata" in target and chance.random() < 0.5:  # as from a cluster, so that admission does not stop it
        target["metadata"].setdefault("uid", "uid-1")
        changes.append("with a uid")
    changes += [
        mutate(target, chance) for _ in range(chance.choice([1, 1, 2, 3])) if set(target) - {"apiVersion", "kind"}
    ]
    command = chance.choice([("simulate", "--until", "20m"), ("simulate", "--until", "20m"), ("explain",)])
    try:
        # `explain` may rightly spend seconds on remedies, which on a slow machine would pass the cap.
        with capped(), mock.patch.object(adviser, "_FOR_ALL_UNNAMED", 30_000):
            done = run(*command, "-o", chance.choice(["json", "table"]), objects=objects, config=configs)
    except (Exception, Overrun) as error:
        error.add_note(f"seed {seed}: {command[0]}, {' '.join(changes)}")
        return error
    if done.status == 0 or (done.status == 2 and "error: " in done.stderr):
        return None
    return AssertionError(f"seed {seed}: {command[0]}, {' '.join(changes)}: status {done.status}, {done.stderr[-300:]}")


if __name__ == "__main__":
    import traceback

    seed = first = int(sys.argv[1])
    while time.process_time() < float(sys.argv[2]):
        if fault := fault_of(seed):
            print(*traceback.format_exception(fault, limit=-4), sep="", flush=True)
        seed += 1
    print(f"{seed - first} seeds were tried")
