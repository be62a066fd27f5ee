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


def stored(name, **fields):
    made = pod(name, **fields)
    made["metadata"]["uid"] = f"uid-{name}"
    return made


def nested(levels):
    return stored("web") | {"status": {"x": json.loads("[" * levels + "]" * levels)}}


@pytest.mark.parametrize("is_forked", [False, True])
@pytest.mark.parametrize(
    ("text", "is_taken"),
    [
        pytest.param(dump(node("n1"), pod("web", annotations={"a": "é  b"})), True, id="sound"),
        pytest.param(dump(node("n1"), pod("web", cpu="lots")), True, id="a bad field has its line"),
        pytest.param(dump(node("n1"), stored("a", nodeName="n1"), stored("b")), True, id="pods from a cluster"),
        pytest.param(dump(node("n1"), stored("a"), stored("b", cpu="lots")), True, id="one with a bad field"),
        pytest.param(dump(node("n1"), stored("a", nodeName="n2")), True, id="a later warning has its line"),
        pytest.param(dump(stored("a", annotations={"sim.pumice/runfor": "1s"})), True, id="a misspelt annotation"),
        pytest.param(dump(node("n1"), stored("a") | {"kind": "Thing"}), True, id="another kind in a pod's shape"),
        pytest.param(dump(nested(96)), True, id="as deep as may be"),
        pytest.param(dump(nested(97)), False, id="too deep"),
        pytest.param(dump(node("n1"), stored("a")).replace(b'"uid":', b'"uid"'), False, id="a later piece is broken"),
        pytest.param(dump(node("n1")).replace(b"}\n    ]", b"},\n    ]"), False, id="a last comma"),
        pytest.param(dump(node("n1"))[:-20], False, id="cut short"),
        pytest.param(dump(node("n1")) + dump(pod("web")), False, id="two in one file"),
        pytest.param(dump(pod("web", annotations={"a": "é"})).replace("é".encode(), b"\xe9"), False, id="not UTF-8"),
    ],
)
def test_the_short_cut_changes_no_answer(text, is_taken, is_forked, tmp_path, monkeypatch):
    path = tmp_path / "dump.json"
    path.write_bytes(text)
    usual = run("explain", "-f", path)
    monkeypatch.setattr(dumps, "SMALLEST_BYTES", 1)
    monkeypatch.setattr(dumps, "PIECE_BYTES", 1)
    monkeypatch.setattr(dumps, "can_fork", lambda: is_forked)

    assert (dumps.read_dump(str(path)) is not None) == is_taken
    assert run("explain", "-f", path) == usual
