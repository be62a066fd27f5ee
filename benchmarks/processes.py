"""What a process has used, by Linux's accounts."""

import os
import re
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(pid: int) -> float:
    return _mebibytes(pid, "VmHWM")


def resident_mebibytes(pid: int) -> float:
    return _mebibytes(pid, "VmRSS")


def _mebibytes(pid: int, field: str) -> float:
    [kibibytes] = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) / 1024
