"""Objects as YAML that people can read and compare."""

from __future__ import annotations

from collections.abc import Iterable

import yaml

from pumice.api.wire import Json

_UNFOLDED = 2**20


class _Dumper(yaml.SafeDumper):
    """Writes repeated values in full, with no anchors."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _text)


def render(objects: Iterable[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=_UNFOLDED)
