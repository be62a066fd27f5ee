"""The test bed with real nodes refuses to start where it could not run, or would not be apart from the host."""

import os
import platform
import shutil
import sys

import pytest

from testbed.binaries import SetupError
from testbed.nodes import isolation
from testbed.nodes.__main__ import main
from testbed.nodes.cluster import ARCHIVES, real_cluster


@pytest.mark.parametrize(
    ("module", "name", "value", "need"),
    [
        (sys, "platform", "darwin", "Linux"),
        (os, "geteuid", lambda: 1000, "root"),
        (shutil, "which", lambda name: name != "ip", "`ip`, from Debian's package iproute2"),
        (isolation, "hierarchies", dict, "cgroup v1"),
    ],
)
def test_it_says_what_the_host_lacks(monkeypatch, module, name, value, need):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(isolation, "hierarchies", dict)
    monkeypatch.setattr(module, name, value)

    assert main(["true"]).startswith(f"Real nodes cannot run here: they need {need}")


def test_plain_pytest_cannot_start_it(monkeypatch):
    monkeypatch.delenv(ARCHIVES, raising=False)
    monkeypatch.setattr("testbed.nodes.network.lay_out", lambda _: pytest.fail("it went on to change the network"))

    with pytest.raises(SetupError, match="make test-nodes"), real_cluster():
        pass
