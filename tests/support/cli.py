"""Runs the command line in this process, on manifests given as dictionaries.

result = simulate([node, pod], until="1h")      # the JSON of `pumice simulate`
result = explain([node, pod], "default/web")    # the JSON of `pumice explain`
done = run("simulate", objects=[node, pod])     # any command, whatever its exit status
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

from pumice.cli import main


@dataclass(frozen=True)
class Done:
    status: int
    stdout: str
    stderr: str

    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


class Preset(str):
    """As a `config`, the name of a preset."""


def run(*arguments, objects=None, config=None, stdin=None):
    """`objects` go to `-f` as cluster.json. `config` is YAML text or a dictionary, or a list of those."""
    arguments = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as folder:
        if objects is not None:
            cluster = Path(folder, "cluster.json")
            listed = {"apiVersion": "v1", "kind": "List", "items": list(objects)}
            cluster.write_text(json.dumps(listed, default=lambda time: time.strftime("%Y-%m-%dT%H:%M:%SZ")))
            arguments += ["-f", str(cluster)]
        for index, each in enumerate(config if isinstance(config, list) else [config] if config else []):
            path = Path(folder, f"config{index}.yaml")
            path.write_text(each if isinstance(each, str) else json.dumps(each))
            arguments += ["--config", each if isinstance(each, Preset) else str(path)]
        result = CliRunner().invoke(main, arguments, input=stdin, env={"PUMICE_DEBUG": "1"}, catch_exceptions=False)
    return Done(result.exit_code, result.stdout, result.stderr.replace(f"{folder}/", ""))


def simulate(objects, *flags, config=None, until=None):
    limit = () if until is None else ("--until", until)
    return run("simulate", "-o", "json", *flags, *limit, objects=objects, config=config).json()


def explain(objects, *names, config=None):
    return run("explain", "-o", "json", *names, objects=objects, config=config).json()
