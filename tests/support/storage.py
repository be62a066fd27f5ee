"""Builders of claims, volumes and what goes with them."""

from tests.support.manifests import HOST, manifest

STORAGE = "storage.k8s.io/v1"
DRIVER = "disk.example.test"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", *, waits=True, **fields):
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    return manifest(STORAGE, "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def on(*values, key=HOST):
    """A volume's node affinity."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}
    return {"required": {"nodeSelectorTerms": [term]}}


def volume(name, size="10Gi", of="local", *, modes=("ReadWriteOnce",), labels=None, source=None, **spec):
    """Other keywords go to the spec: `nodeAffinity=on("n1")`."""
    source = source or {"csi": {"driver": DRIVER, "volumeHandle": name}}
    spec = {"capacity": {"storage": size}, "accessModes": list(modes), "storageClassName": of, **source, **spec}
    return manifest("v1", "PersistentVolume", name, labels=labels, spec=spec, status={"phase": "Available"})


def claim(name, size="1Gi", of="local", *, modes=("ReadWriteOnce",), annotations=None, **spec):
    spec = {"accessModes": list(modes), "resources": {"requests": {"storage": size}}, **spec}
    spec |= {} if of is None else {"storageClassName": of}
    return manifest("v1", "PersistentVolumeClaim", name, annotations=annotations, spec=spec)


def bound(name, *, modes=("ReadWriteOnce",), **keywords):
    """A claim and its volume, of the same name."""
    its_volume = volume(name, of="", modes=modes, claimRef={"namespace": "default", "name": name}, **keywords)
    its_claim = claim(name, of="", modes=modes, annotations={"pv.kubernetes.io/bind-completed": "yes"}, volumeName=name)
    return [each | {"status": {"phase": "Bound"}} for each in (its_volume, its_claim)]


def using(*claims):
    """A pod's volumes."""
    return [{"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}} for index, name in enumerate(claims)]


def ephemeral(name, of):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim(name, of=of)["spec"]}}}


def csi_node(name, limit, *drivers, annotations=None, keys=None):
    listed = [
        {"name": driver, "nodeID": name, "allocatable": {"count": limit}, "topologyKeys": keys}
        for driver in drivers or [DRIVER]
    ]
    return manifest(STORAGE, "CSINode", name, annotations=annotations, spec={"drivers": listed})


def attachment(volume_name, node):
    spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return manifest(STORAGE, "VolumeAttachment", f"{volume_name}-{node}", spec=spec)


def capacity(name, of, size, labels, **fields):
    topology = {"matchLabels": labels}
    return manifest(
        STORAGE, "CSIStorageCapacity", name, storageClassName=of, capacity=size, nodeTopology=topology, **fields
    )


def tracking_capacity(driver=DRIVER):
    return manifest(STORAGE, "CSIDriver", driver, spec={"storageCapacity": True})
