import json

import pytest

from tests.support.configs import configured, kube
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import await_log, events, metrics, node_of, pod

PACKING = json.dumps(kube(configured("NodeResourcesFit", scoringStrategy={"type": "MostAllocated"})))
BAD = json.dumps(kube(configured("NodeResourcesFit", scoringStrategy={"type": "Tightest"})))


def chosen_for(cluster, name):
    cluster.create(pod(name, memory="1Gi"))
    return eventually(lambda: node_of(cluster, name))


def put_in_config_map(cluster, text):
    cluster.patch("ConfigMap", "pumice", {"data": {"config.yaml": text}}, "pumice-system")


@pytest.mark.parametrize("source", ["file", "ConfigMap"])
def test_a_good_change_is_taken_up_and_a_bad_one_is_not(cluster, start_pumice, tmp_path, port, source):
    file = tmp_path / "config.yaml"
    flags = ["--config", file] if source == "file" else ["--config-map", "pumice-system/pumice"]
    change = file.write_text if source == "file" else lambda text: put_in_config_map(cluster, text)
    change(json.dumps(kube()))
    cluster.create(node("small", 4, "4Gi"), node("large", 64, "64Gi"))
    process = start_pumice(*flags, "--listen", f"127.0.0.1:{port}")
    assert chosen_for(cluster, "spread") == "large"

    change(PACKING)
    await_log(process, "the configuration is reloaded")
    assert chosen_for(cluster, "packed") == "small"

    change(BAD)
    await_log(process, "Tightest")
    assert chosen_for(cluster, "still-packed") == "small"
    assert metrics(port)["pumice_configuration_valid"] == 0
    if source == "ConfigMap":
        assert "Tightest" in eventually(lambda: events(cluster, "pumice", "InvalidConfiguration"))[0]["note"]

        cluster.patch("ConfigMap", "pumice", {"data": None}, "pumice-system")
        await_log(process, "the ConfigMap has been emptied")
        assert chosen_for(cluster, "packed-as-before") == "small"


def test_it_does_not_start_on_a_bad_config_map(cluster, start_pumice):
    put_in_config_map(cluster, BAD)

    process = start_pumice("--config-map", "pumice-system/pumice")

    assert process.wait(60) == 2
    assert "ConfigMap pumice-system/pumice[config.yaml]" in process.log.read_text()


def test_it_does_not_start_on_a_misspelt_config_map(cluster, start_pumice):
    process = start_pumice("--config-map", "pumice-sytem/pumice")

    assert process.wait(60) == 2
    assert "ConfigMap pumice-sytem/pumice: does not exist" in process.log.read_text()
