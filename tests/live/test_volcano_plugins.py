import json

from tests.plugins.test_numa import pinned, report
from tests.support.configs import volcano
from tests.support.extender import extender
from tests.support.live import eventually
from tests.support.manifests import node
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
