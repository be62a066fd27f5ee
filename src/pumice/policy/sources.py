"""Finding the configurations in `--config` files, and telling them apart by content."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

from pumice.api.errors import InputError, Problem
from pumice.api.manifests import Document, parse_documents, read_documents
from pumice.api.manifests.files import display_name
from pumice.api.wire import printable
from pumice.policy.presets import PRESETS
from pumice.policy.settings import Findings, Setting

_EXPECTED = (
    "expected a Volcano scheduler configuration (actions and tiers), a KubeSchedulerConfiguration, "
    "a YuniKorn queues.yaml (partitions), or a ConfigMap that holds one"
)
_CONFIGURATION_SUFFIXES = (".conf", ".yaml", ".yml", ".json")


class Spelling(Enum):
    """The formats that a configuration can have."""

    KUBE = auto()
    VOLCANO = auto()
    YUNIKORN = auto()
    KUEUE = auto()
    PRESETS = auto()


def configurations(source: str | Document, findings: Findings) -> list[tuple[Spelling, Setting]]:
    """Those in one file or document. Other objects may stand beside them, as in an installer's manifest."""
    try:
        if isinstance(source, str) and source in PRESETS:
            documents = parse_documents(f"presets: [{source}]", source)
        else:
            documents = read_documents(source, configuration=True) if isinstance(source, str) else [source]
        parts = [part for each in documents for part in _unpack(Setting(each.value, each, findings))]
    except InputError as error:
        findings.errors += error.problems
        return []
    found = [(spelling, part) for part in parts if (spelling := _spelling(part))]
    for part in parts:
        if not _spelling(part):
            (part.warn if found else part.error)(f"is not a configuration: {_EXPECTED}")
    if not parts:
        file = display_name(source) if isinstance(source, str) else source.file
        findings.errors.append(Problem(f"is empty: {_EXPECTED}", file))
    return found


def _spelling(part: Setting) -> Spelling | None:
    kind = part["kind"].value
    if kind == "KubeSchedulerConfiguration" or (kind is None and part["profiles"].given):
        return Spelling.KUBE
    if kind == "Configuration" and str(part["apiVersion"].value).startswith("config.kueue.x-k8s.io/"):
        return Spelling.KUEUE
    if part["actions"].given or part["tiers"].given:
        return Spelling.VOLCANO
    if part["presets"].given:
        return Spelling.PRESETS
    return Spelling.YUNIKORN if part["partitions"].given else None


def _unpack(part: Setting) -> Iterator[Setting]:
    _refuse_joined(part)
    kind = part["kind"].value
    if kind in ("List", "ConfigMapList"):
        for item in part["items"].items():
            yield from _unpack(item) if kind == "List" else _held_by(item)
    elif kind == "ConfigMap":
        yield from _held_by(part)
    elif kind is None and part["queues.yaml"].given:  # a ConfigMap's data, as YuniKorn's examples give it
        yield from _held_by(replace(part, value={"data": part.value}))
    elif kind is None and part["yunikornDefaults"].given:  # the values of YuniKorn's chart, which fill its ConfigMap
        yield from _held_by(replace(part, value={"data": part["yunikornDefaults"].value}))
    else:
        yield part


def _held_by(config_map: Setting) -> list[Setting]:
    """The configurations in a ConfigMap or, if it has none, the ConfigMap itself."""
    data = config_map["data"].value
    held = []
    for key, text in data.items() if isinstance(data, dict) else ():
        if not isinstance(text, str):
            config_map["data"][key].error("expected text: begin it with '|'")
            continue
        try:
            documents = parse_documents(text, f"{config_map.document.file}[{printable(key)}]", configuration=True)
            held += [Setting(each.value, each, config_map.findings) for each in documents]
        except InputError:
            if key.endswith(_CONFIGURATION_SUFFIXES):  # other keys need not hold YAML
                raise
    for each in held:
        _refuse_joined(each)
    return [each for each in held if _spelling(each)] or [config_map]


def _refuse_joined(part: Setting) -> None:
    """Configurations for different schedulers share no key, so the parser cannot see that a `---` is missing."""
    marks = [("actions", "tiers"), ("partitions",), ("presets",), ("profiles",)]
    if part["kind"].value in ("KubeSchedulerConfiguration", "ConfigMap"):
        marks[-1] = ("kind",)
    found = [key for keys in marks if (key := next((each for each in keys if part[each].given), None))]
    if len(found) > 1:
        part[found[0]].error(f"cannot share a document with {found[1]}: put a line of --- between the two")
