"""Telling the formats of job logs apart."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pumice.traces.philly import read_philly
from pumice.traces.slurm_json import read_slurm_json
from pumice.traces.swf import is_swf, read_swf
from pumice.traces.table import Table, read_table


def read_log(text: str, file: str, chosen: Mapping[str, str]) -> Table:
    if re.match(r"\s*\{", text):
        return read_slurm_json(text, file, chosen)
    if re.match(r"\s*\[\s*[{\]]", text):
        return read_philly(text, file, chosen)
    return read_swf(text, file, chosen) if is_swf(text) else read_table(text, file, chosen)
