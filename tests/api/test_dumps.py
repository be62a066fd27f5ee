"""A large dump takes a short cut, and is read just as a small one is."""

import json

import pytest

from pumice.api.manifests import dumps
from tests.support.cli import run
from tests.support.manifests import node, pod


def dump(*items):
    return (
        json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=4, ensure_ascii=False).encode() + b"\n"
    )


@pytest.mark.parametrize(
    ("text", "is_taken"),
    [
        pytest.param(dump(node("n1"), pod("web", annotations={"a": "é  b"})), True, id="sound"),
        pytest.param(dump(node("n1"), pod("web", cpu="lots")), True, id="a bad field has its line"),
        pytest.param(dump(node("n1"))[:-20], False, id="cut short"),
        pytest.param(dump(node("n1")) + dump(pod("web")), False, id="two in one file"),
        pytest.param(dump(pod("web", annotations={"a": "é"})).replace("é".encode(), b"\xe9"), False, id="not UTF-8"),
    ],
)
def test_the_short_cut_changes_no_answer(text, is_taken, tmp_path, monkeypatch):
    path = tmp_path / "dump.json"
    path.write_bytes(text)
    usual = run("explain", "-f", path)
    monkeypatch.setattr(dumps, "SMALLEST_BYTES", 1)

    assert (dumps.read_dump(str(path)) is not None) == is_taken
    assert run("explain", "-f", path) == usual
