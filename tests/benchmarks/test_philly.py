import gzip

import pytest
from click.testing import CliRunner

from benchmarks import philly

JOBS = """submit_time,duration,gpus,vc
2017-10-01 00:00:00,100,8,a
2017-10-01 00:00:10,50,16,a
2017-10-01 00:00:20,500,1,a
2017-10-01 00:00:20,500,1,stray
"""


@pytest.mark.parametrize(("flags", "wait"), [([], "90"), (["--no-preset"], "510")])
def test_it_reads_a_folder_and_gives_the_waits(tmp_path, flags, wait):
    (tmp_path / "jobs.csv.gz").write_bytes(gzip.compress(JOBS.encode()))
    (tmp_path / "virtual_clusters.csv").write_text("vc,nodes\na,2\n")
    lines = CliRunner().invoke(philly.main, [str(tmp_path), "--nodes=2", *flags]).output.splitlines()
    assert (lines[0], lines[3].split()[-2]) == ("3 jobs on 2 nodes", wait)


@pytest.mark.parametrize(
    ("second", "fault"), [({"node": "n1", "time": 0}, "more pods than GPUs"), ({"node": "n2", "time": 1}, "whole")]
)
def test_the_audit_fails_a_run_that_cheats(second, fault):
    events = [{"type": "Bound", "name": "j-0", "node": "n1", "time": 0}, {"type": "Bound", "name": "j-1"} | second]
    with pytest.raises(ValueError, match=fault):
        philly.audited_waits([philly.Job("j", 0, 5, 5, [8, 8])], events)
