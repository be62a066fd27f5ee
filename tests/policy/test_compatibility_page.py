"""Holds docs/compatibility.md to the registries, and to the arguments that the compilers ask for."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from pumice.api import kinds
from pumice.api.manifests import parse_documents
from pumice.policy import load_policy
from pumice.policy.kube import registry as kube
from pumice.policy.settings import Setting
from pumice.policy.volcano import registry as volcano
from pumice.policy.volcano.options import Options
from pumice.policy.yunikorn import values

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "compatibility.md").read_text("utf-8")
SECTIONS = dict(part.split("\n", 1) for part in PAGE.split("\n## ")[1:])
KUBE = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
RESOURCE = "example.com/fpga"


def rows(section):
    """The cells after the first, for each name in the first."""
    lines = [line[1:-1].split("|") for line in SECTIONS[section].splitlines() if line.startswith("|")][2:]
    return {name: [cell.strip() for cell in cells[1:]] for cells in lines for name in names(cells[0])}


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


def supported(section):
    return {name for name, cells in rows(section).items() if cells[0] != "not supported"}


def arguments(section, name):
    """All that are listed, and those in italics."""
    cell = rows(section)[name][1].replace("NAME", RESOURCE)
    return set(names(cell)), set(re.findall(r"\*`([^`]+)`\*", cell))


def load(configuration):
    return load_policy(parse_documents(json.dumps(configuration), "config.json"))


@pytest.fixture
def spy(monkeypatch):
    """`spy(owner, name)` gives a list that the arguments of each call are added to."""

    def start(owner, name):
        calls, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (calls.append(given), real(*given))[1])
        return calls

    return start


def fields_parsed(calls, path):
    fields = (field for setting, schema in calls if setting.path == path for field in msgspec.structs.fields(schema))
    return {field.encode_name for field in fields} - {"apiVersion", "kind"}


@pytest.mark.parametrize("section", SECTIONS)
def test_each_row_has_a_status_and_each_difference_a_reason(section):
    for name, (status, *_, notes) in rows(section).items():
        assert status in ("same", "different", "not supported"), name
        assert notes or status != "different", name


def test_every_link_leads_somewhere():
    for page, anchor in re.findall(r"\]\(([\w-]+\.md)#?([\w-]*)\)", PAGE):
        headings = re.findall(r"^#+ (.*)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)], page


def test_the_kinds_are_those_that_are_read():
    assert supported("Kinds") == set(map(repr, kinds.ALL))


@pytest.mark.parametrize(
    ("section", "registry"), [("Volcano's actions", volcano.ACTIONS), ("Volcano's plugins", volcano.PLUGINS)]
)
def test_volcano_s_names_and_arguments_are_those_that_are_compiled(section, registry, spy):
    assert rows(section).keys() == registry.keys()
    assert supported(section) == {name for name, compiler in registry.items() if compiler}
    asked, dismissed = spy(Options, "argument"), spy(Options, "dismiss")
    listed, found = {}, {}
    for name in supported(section):
        listed[name] = arguments(section, name)
        # An argument with a NAME in it is asked for only if the file has it.
        given = {key: RESOURCE for key in listed[name][0] if key.endswith(".resources")}
        given |= {key: "10:00-21:00" for key in listed[name][0] if key.endswith(f"zone.{RESOURCE}")}
        entry = {"name": name, "arguments": given}
        is_action = registry is volcano.ACTIONS
        load(
            {"actions": name, "configurations": [entry]}
            if is_action
            else {"actions": "", "tiers": [{"plugins": [entry]}]}
        )
        found[name] = {call[1] for call in asked}, {call[1] for call in dismissed}
        asked.clear()
        dismissed.clear()

    assert listed == found


def test_kube_scheduler_s_plugins_and_arguments_are_those_that_are_compiled(spy):
    section, parsed = "kube-scheduler's plugins", spy(Setting, "parse")
    configured = [{"name": name, "args": {"kind": f"{name}Args"}} for name in kube.PLUGINS]

    load(KUBE | {"profiles": [{"pluginConfig": configured}]})

    assert supported(section) == kube.PLUGINS.keys()
    assert {name: arguments(section, name)[0] for name in kube.PLUGINS} == {
        name: fields_parsed(parsed, f"profiles[0].pluginConfig[{index}].args")
        for index, name in enumerate(kube.PLUGINS)
    }
    assert rows("kube-scheduler's settings").keys() == fields_parsed(parsed, "")


def test_yunikorn_s_keys_are_those_that_are_compiled(spy):
    known, table = spy(values, "keys"), rows("YuniKorn's queues.yaml")
    limit = {"users": ["sue"], "maxapplications": 1}
    root = {"name": "root", "limits": [limit]}

    load({"partitions": [{"name": "default", "queues": [root], "placementrules": [{"name": "user"}]}]})

    assert {name for name in table if "." not in name} == {name for _, *keys in known for name in keys}
    assert {name for name in table if "." in name} == values._PROPERTIES.keys()
