"""What the test bed can reach of the host."""

import os
from pathlib import Path

import pytest

from testbed.binaries import CACHE

pytestmark = pytest.mark.real_nodes


def test_the_files_and_settings_of_the_host_are_read_only_and_no_route_leads_out(real_nodes):
    processes = [path.parent for path in Path("/proc").glob("*/comm") if name_in(path) == "kubelet"]
    assert len(processes) == len(real_nodes.nodes)

    for process in (Path("/proc/self"), *processes):
        for path in ("/etc", "/tmp", "/sys", "/proc/sys/kernel", "/proc/sys/vm", CACHE, __file__):
            assert os.statvfs(f"{process}/root{path}").f_flag & os.ST_RDONLY, path
        destinations = [line.split()[1] for line in (process / "net/route").read_text().splitlines()[1:]]
        assert destinations
        assert "00000000" not in destinations


def name_in(path):
    try:
        return path.read_text().strip()
    except OSError:  # the process has ended
        return ""
