import json

from pumice.api.kinds import CONFIG_MAP, SECRET
from pumice.live.kube.decoding import keep
from pumice.live.permissions import watched
from tests.support.manifests import manifest


def kept(kind, document):
    return keep(kind, watched(controllers=True)[kind], json.dumps(document).encode())


def test_nothing_of_a_secret_stays_but_its_name():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": '{"data": {"key": "c2VjcmV0"}}'}

    secret = kept(SECRET, manifest("v1", "Secret", "ml/key", annotations=applied))

    assert (secret.key, secret.annotations, secret.raw) == ("ml/key", {}, b"")


def test_only_a_jobs_config_map_keeps_its_data():
    theirs, ours = (manifest("v1", "ConfigMap", "ml/hosts", data={"a": "b"}) for _ in range(2))
    ours["metadata"]["ownerReferences"] = [{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "uid": "1"}]

    assert (kept(CONFIG_MAP, theirs).body.data, kept(CONFIG_MAP, ours).body.data) == ({}, {"a": "b"})
