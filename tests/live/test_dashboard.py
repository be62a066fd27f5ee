import http.client
import json
import socket

import pytest

from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import GPU, gang, node, pod, priority_class
from tests.support.pages import Tab
from tests.support.sharing import job, queue


def ask(port, path="/history.json", *, host=None, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path, headers={"Host": host} if host else {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    except ConnectionRefusedError:
        return None, {}, b""
    finally:
        connection.close()


def rows(port, name):
    table = json.loads(ask(port)[2])["runs"][0][name]
    return [dict(zip(table["fields"], row, strict=True)) for row in table["rows"]]


@pytest.fixture
def start_dashboard(start_pumice):
    def start(*flags):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        process = start_pumice("--dashboard", port, *flags)
        eventually(lambda: ask(port)[0] == 200)
        return port, process

    return start


def test_the_page_follows_the_cluster(cluster, kubelets, start_dashboard, browser):
    ours = {"schedulerName": "pumice", "gpus": 4, "terminationGracePeriodSeconds": 0}
    cluster.create(node("n1", gpus=8), priority_class("high", 100), pod("foreign", nodeName="n1"))
    port, process = start_dashboard()
    tab = Tab(browser, f"http://127.0.0.1:{port}/")
    assert tab.texts("#legend .name") == ["(other schedulers)"]

    cluster.create(*gang("train", 2, **ours))
    eventually(lambda: sum(each["gpus"] for each in rows(port, "stints")) == 8)
    cluster.create(pod("urgent", priorityClassName="high", **ours), pod("huge", 99, schedulerName="pumice"))

    eventually(lambda: "default/urgent 4 GPUs" in tab.text("#node") and "default/huge" in tab.text("#waiting"))
    eventually(lambda: "cpu" in tab.table("What waits")[0][3])
    # The room of one victim is enough for a start, so the other may still be on its way out.
    eventually(lambda: [row[6] for row in tab.table("Evictions")] == ["2"])
    ((_, victim, _, beneficiary, _, reason, _, _),) = tab.table("Evictions")
    assert (victim, beneficiary, reason) == ("default/train", "default/urgent", "Preempted")
    states = {"foreign": "running", "train": "evicted", "urgent": "running", "huge": "waiting"}
    eventually(lambda: {job["name"].removeprefix("default/"): job["state"] for job in rows(port, "jobs")} == states)

    eventually(lambda: "default/huge 1 pod, 1st in default" in tab.text("#waiting"))
    for name in "huge", "foreign":
        cluster.delete("Pod", name)
    states |= {"huge": "deleted", "foreign": "deleted"}
    eventually(lambda: {job["name"].removeprefix("default/"): job["state"] for job in rows(port, "jobs")} == states)
    eventually(lambda: tab.tiles()["Jobs waiting"] == "0")

    process.terminate()
    assert process.wait(30) == 0
    eventually(lambda: "does not answer" in tab.text("#notice"))
    assert not tab.faults
    assert "fault" not in process.log.read_text().replace("default", "")


def test_a_waiting_job_has_a_start_and_its_reason_keeps_up(cluster, kubelets, start_dashboard, browser):
    declared = {"annotations": {"scheduling.pumice/expected-run-time": "1h"}, "schedulerName": "pumice", "gpus": 4}
    cluster.create(node("n1", gpus=8), pod("first", nodeName="n1", **declared))
    port, _ = start_dashboard()
    tab = Tab(browser, f"http://127.0.0.1:{port}/")

    cluster.create(*gang("train", 2, gpus=4, schedulerName="pumice"))
    eventually(lambda: "1st in default, starts about" in tab.text("#waiting") and "room for 1" in tab.text("#waiting"))
    cluster.create(pod("second", nodeName="n1", **declared))

    eventually(lambda: "room for 0" in tab.text("#waiting"))
    assert not tab.faults


def test_a_dry_run_shows_a_job_that_has_no_pods_yet(cluster, start_pumice, start_dashboard, browser):
    cluster.create(node("n1", gpus=8), queue("small", capability={GPU: 4}))
    start_pumice()
    port, _ = start_dashboard("--dry-run")
    cluster.create(job("big", 2, queue="small", gpus=4))
    eventually(lambda: [each["name"] for each in rows(port, "jobs")] == ["default/big"])

    tab = Tab(browser, f"http://127.0.0.1:{port}/")

    eventually(
        lambda: "default/big 8 GPUs, 1st in small" in tab.text("#waiting") and "small" in tab.table("What waits")[0][3]
    )
    assert not tab.faults


def test_it_is_read_only_on_loopback_and_answers_only_to_its_own_names(cluster, start_dashboard):
    port, process = start_dashboard("--dry-run", "--dashboard-host", "Pumice.Example.test")

    ours = ["localhost:9999", f"127.0.0.1:{port}", "[::1]:80", "pumice.example.test."]
    theirs = ["other.test", f"127.0.0.1.other.test:{port}", "localhost.other.test", "[::1"]
    assert [ask(port, host=host)[0] for host in ours] == [200] * 4
    assert {ask(port, path, host=host)[0] for host in theirs for path in ("/", "/history.json")} <= {400, 403}
    assert {ask(port, method=method)[0] for method in ("POST", "PUT", "DELETE")} == {405}
    assert ask(port, "/assets/page.css")[0] == 404
    headers = ask(port, "/")[1]
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "Access-Control-Allow-Origin" not in headers
    assert f"url=http://127.0.0.1:{port}" in process.log.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--dashboard", "here"), "expected an address and a port"), (("--dashboard-host", "x"), "has no effect")],
)
def test_bad_flags_are_told(tmp_path, flags, message):
    done = run("run", "--kubeconfig", tmp_path / "none", *flags)

    assert done.status == 2
    assert message in done.stderr
