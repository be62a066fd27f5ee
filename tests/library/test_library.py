import doctest
import subprocess
import sys
from pathlib import Path

import pytest

import pumice
from tests.support.cli import run
from tests.support.configs import volcano
from tests.support.manifests import node, pod

ROOT = Path(__file__).parents[2]


def test_the_examples_in_the_manual():
    failed, attempted = doctest.testfile(str(ROOT / "docs" / "python.md"), module_relative=False)

    assert (failed, attempted > 10) == (0, True)


def test_importing_pumice_imports_nothing_else():
    script = "import sys, pumice; print([name for name in sys.modules if name.startswith(('pumice.', 'numpy'))])"

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_every_exported_name_exists_and_no_other():
    assert all(hasattr(pumice, name) for name in pumice.__all__)
    assert not hasattr(pumice, "Engine")


def test_it_answers_as_the_commands_do_however_often_it_is_asked():
    path = ROOT / "examples" / "gpu-cluster"
    cluster = pumice.load(path, config="gpu-packing")
    flags = "-f", path, "--config", "gpu-packing", "-o", "json"
    simulated, explained = run("simulate", *flags).json(), run("explain", *flags).json()

    for _ in range(2):
        assert cluster.explain() == explained
        result = cluster.simulate()
        assert (result["events"], result["objects"]) == (simulated["events"], simulated["objects"])
    assert cluster.simulate(summary=True).keys() == {"formatVersion", "summary"}


def test_warnings_are_kept_and_not_printed(capsys):
    (warning,) = pumice.load(node("n1"), config=volcano("predicates", "gnag")).warnings

    assert warning.startswith("<config 1>: tiers[0].plugins[1].name: unknown plugin 'gnag'")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pumice.load([node("n1"), pod("p", cpu="lots")]), "<manifest 2>: Pod default/p: spec.containers"),
        (lambda: pumice.load(pod("p", priorityClassName="absent")), "absent"),
        (lambda: pumice.load("absent.yaml"), "absent.yaml: cannot be read"),
        (lambda: pumice.load(node("n1")).simulate(until=60), "until: expected a duration"),
        (lambda: pumice.load(node("n1")).explain("p"), "the input has no pod or job p"),
    ],
)
def test_bad_input_is_an_input_error(call, message):
    with pytest.raises(pumice.InputError, match=message):
        call()
