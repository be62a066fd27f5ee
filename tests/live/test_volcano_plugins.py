import json

from tests.plugins.test_numa import pinned, report
from tests.support.configs import volcano
from tests.support.extender import extender
from tests.support.live import eventually
from tests.support.manifests import gang, node
from tests.support.observing import node_of


def test_numatopologies_and_an_extender_both_have_their_say(cluster, start_pumice, tmp_path):
    def predicate(request):
        is_vetoed = request["node"]["Node"]["metadata"]["name"] == "n2" and request["task"]["Pod"]["spec"]["containers"]
        return {"status": "not here" if is_vetoed else ""}

    cluster.create(*(node(name, 16) for name in ("n1", "n2", "n3")), report("n1", "2-13"), report("n2"), report("n3"))
    cluster.create(pinned("pinned", 8, schedulerName="volcano"))
    with extender(predicate=predicate) as server:
        arguments = {"extender.urlPrefix": server.url, "extender.predicateVerb": "predicate"}
        config = tmp_path / "config.yaml"
        config.write_text(json.dumps(volcano("predicates", "numa-aware", {"name": "extender", "arguments": arguments})))
        start_pumice("--config", config)

        assert eventually(lambda: node_of(cluster, "pinned")) == "n3"


def test_volcano_s_extender_admits_and_books_a_gang(cluster, start_pumice, tmp_path):
    group, *members = gang("g", 2, schedulerName="pumice")
    group["spec"]["minResources"] = {"cpu": 2}
    told = ("onSessionOpen", "jobEnqueueable", "jobEnqueued", "queueOverused", "allocateFunc", "onSessionClose")
    with extender(**dict.fromkeys(told, lambda _: {}), jobReady=lambda _: {"status": True}) as server:
        arguments = {"extender.urlPrefix": server.url, "extender.httpTimeout": "10s"}
        arguments |= {f"extender.{verb}Verb": verb for verb in server.verbs}
        config = tmp_path / "config.yaml"
        config.write_text(json.dumps(volcano("gang", "predicates", {"name": "extender", "arguments": arguments})))
        cluster.create(node("n1"), group, *members)
        start_pumice("--config", config)

        assert eventually(lambda: node_of(cluster, "g-0") and node_of(cluster, "g-1"))
        assert eventually(lambda: server.requests[-1][0] == "onSessionClose")

    assert dict(server.requests).keys() == server.verbs.keys()
    assert dict(server.requests)["jobEnqueueable"]["job"]["PodGroup"]["spec"]["minMember"] == 2
