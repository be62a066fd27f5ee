"""Nodes and pods of each device plugin, and the invariants of cards."""

import json
from collections import defaultdict

from pumice.api.manifests import parse_documents
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.model import CardAllocation
from pumice.plugins.devices.pool import Pool
from pumice.policy import load_policy
from tests.support.manifests import container, manifest, node, pod

NUMBER, MEMORY, CORES = (f"volcano.sh/vgpu-{name}" for name in ("number", "memory", "cores"))
PERCENT = "volcano.sh/vgpu-memory-percentage"
VGPU_REGISTER, VGPU_CARDS = "volcano.sh/node-vgpu-register", "volcano.sh/vgpu-ids-new"
HAMI_CARDS, HAMI_LOCK = "hami.io/vgpu-devices-allocated", "hami.io/mutex.lock"
NPU_CORES = "huawei.com/npu-core"
A30_LAYOUTS = {
    "models": ["A30"],
    "allowedGeometries": [
        {"group": "small", "geometries": [{"memory": 6144, "count": 4}]},
        {"group": "mixed", "geometries": [{"memory": 12288, "count": 1}, {"memory": 6144, "count": 2}]},
        {"group": "whole", "geometries": [{"memory": 24576, "count": 1}]},
    ],
}


def deviceshare(*plugins, actions="enqueue, allocate, backfill", **arguments):
    """A Volcano configuration. Arguments go without their prefix."""
    own = {"name": "deviceshare", "arguments": {f"deviceshare.{key}": value for key, value in arguments.items()}}
    names = [{"name": name} for name in ("priority", "gang", "predicates", *plugins)]
    return {"actions": actions, "tiers": [{"plugins": [*names, own]}]}


LOCKING = deviceshare(VGPUEnable=True, NodeLockEnable=True)


def policy_of(config):
    return load_policy(parse_documents(json.dumps(config), "config"))[0]


def annotations_of(driver, kind, name):
    return driver.objects[kind, name]["metadata"].get("annotations", {})


def at(time, obj):
    return annotated(obj, {"sim.pumice/submit-at": time})


def annotated(obj, annotations):
    metadata = obj["metadata"]
    return obj | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | annotations}}


def device_config(name="volcano-vgpu-device-config", **sections):
    return manifest("v1", "ConfigMap", f"kube-system/{name}", data={"device-config.yaml": json.dumps(sections)})


def vgpu_node(name, *memories, slots=10, model="NVIDIA-Tesla T4", mode="hami-core", unhealthy=(), cpu=64):
    """Its cards are NAME-0 and so on."""
    register = "".join(
        f"{name}-{index},{slots},{memory},{model},{str(index not in unhealthy).lower()},{mode}:"
        for index, memory in enumerate(memories)
    )
    resources = {NUMBER: slots * len(memories), MEMORY: sum(memories), CORES: 100 * len(memories)}
    return annotated(node(name, cpu, "256Gi", resources=resources), {VGPU_REGISTER: register})


def vgpu(memory=None, *, count=1, cores=None, percent=None):
    return {NUMBER: count, MEMORY: memory, CORES: cores, PERCENT: percent}


def hami_node(name, *cards):
    """Each card is its memory, or the fields in which it differs from the usual one."""
    usual = {"count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": True}
    listed = [
        {"id": f"{name}-{index}"} | usual | (card if isinstance(card, dict) else {"devmem": card})
        for index, card in enumerate(cards)
    ]
    made = node(name, 64, "256Gi", gpus=sum(card["count"] for card in listed))
    return annotated(made, {"hami.io/node-nvidia-register": json.dumps(listed)})


def hami(memory=None, *, count=1, cores=None, percent=None):
    names = ("gpu", "gpumem", "gpucores", "gpumem-percentage")
    return {f"nvidia.com/{name}": size for name, size in zip(names, (count, memory, cores, percent), strict=True)}


def gpushare_node(name, cards, memory=0):
    return node(name, 64, resources={"volcano.sh/gpu-number": cards, "volcano.sh/gpu-memory": cards * memory})


def ascend_node(name, chips, word="Ascend310P", memory=21527, networks=()):
    listed = [
        {"id": f"{name}-{index}", "count": 7, "devmem": memory, "devcore": 8, "type": word, "health": True}
        | ({"custominfo": {"NetworkID": networks[index]}} if networks else {})
        for index in range(chips)
    ]
    made = node(name, 64, resources={f"huawei.com/{word}": 7 * chips})
    return annotated(made, {f"hami.io/node-register-{word}": json.dumps(listed)})


def ascend(memory=None, *, count=1, cores=None, word="Ascend310P"):
    return {f"huawei.com/{word}": count, f"huawei.com/{word}-memory": memory, f"huawei.com/{word}-core": cores}


def mindcluster_node(name, chips, unhealthy=""):
    """The node, and the ConfigMap in which its plugin reports."""
    names = [f"Ascend310P-{index}" for index in range(chips)]
    labels = {"accelerator": "huawei-Ascend310P", "servertype": "Ascend310P-8"}
    made = node(name, 64, labels=labels, resources={NPU_CORES: 8 * chips})
    lists = {"huawei.com/Ascend310P": ",".join(names), "huawei.com/Ascend310P-Unhealthy": unhealthy}
    state = {"DeviceInfoCfg": json.dumps({"DeviceInfo": {"DeviceList": lists}})}
    return [
        annotated(made, {"baseDeviceInfos": json.dumps({each: {} for each in names})}),
        manifest("v1", "ConfigMap", f"kube-system/mindx-dl-deviceinfo-{name}", data=state),
    ]


def npu_pod(name, cores, *, labels=None, **keywords):
    labels = {"ring-controller.atlas": "ascend-310P"} | (labels or {})
    return device_pod(name, {NPU_CORES: cores}, labels=labels, **keywords)


def device_pod(name, *containers, init=(), sidecars=(), cpu=1, **keywords):
    """A container for each mapping of resources. Only the first asks for CPU."""
    main = [container(f"c{i}", ({"cpu": cpu} if not i else {}) | each) for i, each in enumerate(containers)]
    first = [container(f"s{i}", each, restartPolicy="Always") for i, each in enumerate(sidecars)]
    first += [container(f"i{i}", each) for i, each in enumerate(init)]
    return pod(name, containers=main, **({"initContainers": first} if first else {}), **keywords)


def tenant(name, node_name, cards, *containers, key=VGPU_CARDS, **keywords):
    """A running pod that holds what its ledger annotation says."""
    made = device_pod(name, *containers or ({},), nodeName=node_name, status={"phase": "Running"}, **keywords)
    return annotated(made, {key: cards})


def pods_of(result):
    return {obj["metadata"]["name"]: obj for obj in result["objects"] if obj["kind"] == "Pod"}


def given(result, key=VGPU_CARDS):
    """That annotation of each pod, or None."""
    return {name: each["metadata"].get("annotations", {}).get(key) for name, each in pods_of(result).items()}


def check_binding(engine, bind):
    """No card that a binding names is given more than it has, and no two of its partitions clash."""
    cluster = engine.cluster
    placement = cluster.placements.by_uid[bind.pod.uid]
    for share in _shares(placement):
        pool = cluster.shared(Inventory).pools[share.pool]
        [card] = [card for card in pool.adapter.cards(cluster.nodes.objects[placement.row]) if card.id == share.card]
        by_pod = [
            [each for each in _shares(other) if (each.pool, each.card) == (share.pool, card.id)]
            for other in cluster.placements.on_row[placement.row].values()
        ]
        assert not card.fault, f"{bind.pod} was given {card.id}, which {card.fault}"
        assert not share.whole or sum(map(len, by_pod)) == 1, f"{card.id} is shared"
        for field in ("memory", "cores", "slots"):
            used = sum(_most_at_once(shares, field) for shares in by_pod)
            assert used <= getattr(card, field), f"{card.id} is given too much {field}"
        cuts = [each.cut for shares in by_pod for each in shares if each.cut is not None]
        cells = [cell for cut in cuts for cell in range(cut.start, cut.start + cut.size)]
        assert len(cells) == len(set(cells)), f"partitions of {card.id} overlap"
        assert len({cut.layout for cut in cuts}) <= 1, f"{card.id} is cut in two ways"
        assert pool.adapter.allocated_key in bind.annotations


def cards_follow_the_pods(engine):
    cluster, inventory = engine.cluster, engine.cluster.shared(Inventory)
    for placement in cluster.placements.by_uid.values():
        if (current := engine.cluster.latest(placement.pod)).node_name:
            holding = inventory.holding(current)
            assert _shares(placement) == (holding.shares if holding else ()), current
    for pool in inventory.in_use():
        fresh = Pool(cluster, pool.adapter)
        kept, rebuilt = pool.arrays(slice(None)), fresh.arrays(slice(None))
        assert pool.cards == fresh.cards
        assert pool.tagged == fresh.tagged
        for row in pool.cards:
            assert [_use(room) for room in pool.rooms(row)] == [_use(room) for room in fresh.rooms(row)]
        for field in ("memory", "cores", "slots", "users"):
            assert (getattr(kept, field)[: len(rebuilt.kind)] == getattr(rebuilt, field)).all(), field


def _use(room):
    held = defaultdict(int)
    for share in room.shares:
        held[share] += 1
    return room.card, room.memory, room.cores, room.slots, room.users, room.tags, held


def _shares(placement):
    return next(
        (allocation.shares for allocation in placement.allocations if isinstance(allocation, CardAllocation)), ()
    )


def _most_at_once(shares, field):
    lasting = sum(getattr(share, field) for share in shares if not share.brief)
    return max([lasting, *(getattr(share, field) for share in shares if share.brief)])
