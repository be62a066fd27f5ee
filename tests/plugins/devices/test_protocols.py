"""Each protocol's own rules, beyond what the scenarios show."""

import json

import pytest

from tests.support.cli import explain, run, simulate
from tests.support.devices import (
    A30_LAYOUTS,
    HAMI_CARDS,
    NPU_CORES,
    VGPU_CARDS,
    VGPU_REGISTER,
    annotated,
    annotations_of,
    ascend,
    ascend_node,
    at,
    device_config,
    device_pod,
    deviceshare,
    given,
    gpushare_node,
    hami,
    hami_node,
    mindcluster_node,
    npu_pod,
    pods_of,
    tenant,
    vgpu,
    vgpu_node,
)
from tests.support.driver import START, Driver
from tests.support.manifests import GROUP_ANNOTATION, manifest, node, pod_group

GPU_INDEX = "volcano.sh/gpu-index"
MIG = "hami.io/vgpu-mig-allocations"
PROFILES = [
    {"name": "1g", "memoryMB": 5000, "core": 14, "placements": [{"start": start, "size": 1} for start in range(4)]},
    {"name": "2g", "memoryMB": 10000, "core": 28, "placements": [{"start": start, "size": 2} for start in (0, 2)]},
]
CHIP_910 = {"commonWord": "Ascend910B", "resourceName": "huawei.com/Ascend910B", "memoryAllocatable": 64000}


def message(*objects, config=None):
    return explain(objects, config=config)["pods"][0]["message"]


def nodes_of(result):
    return {name: each["spec"].get("nodeName") for name, each in pods_of(result).items()}


@pytest.mark.parametrize(
    ("cluster", "work", "words"),
    [
        ([vgpu_node("n", 9)], device_pod("p", {}, init=[vgpu(1)]), "init container i0 asks for a vGPU"),
        ([hami_node("n", 9)], device_pod("p", hami(1, count=None)), "has nvidia.com/gpumem but no nvidia.com/gpu"),
        ([node("n", gpus=8)], device_pod("p", hami(1)), "1 node(s) had no GPUs registered for HAMi"),
        ([ascend_node("n", 1)], device_pod("p", ascend(24577)), "more memory than an Ascend310P has"),
        (
            [hami_node("n", 9), vgpu_node("m", 9)],
            device_pod("p", hami(1) | vgpu(1)),
            "devices of both HAMi and Volcano vGPU",
        ),
        (mindcluster_node("n", 1), npu_pod("p", 4, labels={"vnpu-level": "top"}), "vnpu-level must be low or high"),
        (
            [vgpu_node("n", 9), device_config(nvidia={"gpuMemoryFactor": "ten"})],
            device_pod("p", vgpu(1)),
            "kube-system/volcano-vgpu-device-config cannot be read: device-config.yaml: nvidia.gpuMemoryFactor",
        ),
    ],
)
def test_a_pod_that_cannot_be_served_is_told_why(cluster, work, words):
    assert words in message(*cluster, work)


def test_a_protocol_that_is_off_leaves_its_resources_to_plain_fit_but_hami_is_never_off():
    objects = [vgpu_node("n1", 10, 10), hami_node("n2", 100), device_pod("v", vgpu(15)), device_pod("h", hami(50))]

    result = simulate(objects, config={"actions": "allocate"})

    assert (nodes_of(result), given(result)["v"]) == ({"v": "n1", "h": "n2"}, None)
    assert given(result, HAMI_CARDS)["h"] == "n2-0,NVIDIA,50,0:;"


def test_a_registration_and_a_config_map_that_come_late_wake_the_pods_and_count_the_tenants():
    renamed = {"resourceCountName": "x.io/gpu", "resourceMemoryName": "x.io/mem"}
    late = annotated(node("n1", resources={"x.io/gpu": 9}), hami_node("n1", 100, 100)["metadata"]["annotations"])
    driver = Driver(
        tenant("old", "n1", "n1-0,NVIDIA,70,0:;", key=HAMI_CARDS), device_pod("p", {"x.io/gpu": 1, "x.io/mem": 40})
    )

    assert driver.settle() == {}
    driver.apply(late)
    assert driver.settle() == {}
    driver.apply(device_config("hami-scheduler-device", nvidia=renamed | {"memoryFactor": 2}))
    assert driver.settle() == {"p": "n1"}
    assert annotations_of(driver, "Pod", "p")[HAMI_CARDS] == "n1-1,NVIDIA,80,0:;"


def test_a_job_whose_minimum_holds_a_parameter_is_admitted():
    template = {"spec": device_pod("p", hami(50))["spec"]}
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "j", spec={"tasks": [{"replicas": 2, "template": template}]})

    assert simulate([hami_node("n1", 100), job])["summary"]["bound"] == 2


class TestVgpu:
    def test_memory_without_a_number_reserves_a_card_takes_no_lock_and_warns(self):
        driver = Driver(vgpu_node("n1", 100), device_pod("p", vgpu(60, count=None)))

        bind, warning = driver.engine.run(START)

        assert (bind.annotations[VGPU_CARDS], bind.annotations["volcano.sh/devices-to-allocate"]) == (
            "n1-0,NVIDIA,60,0:",
            "",
        )
        assert "has volcano.sh/vgpu-memory but no volcano.sh/vgpu-number" in warning.message

    def test_cards_that_all_say_false_are_healthy_while_they_are_allocatable(self):
        idle = vgpu_node("n1", 100)
        idle["status"]["allocatable"]["volcano.sh/vgpu-cores"] = "0"

        [explained] = explain([idle, vgpu_node("n2", 100, unhealthy=[0]), device_pod("p", vgpu(1))])["pods"]

        assert explained["feasible"] == ["n2"]

    @pytest.mark.parametrize(
        ("arguments", "marks"),
        [
            ({}, {"annotations": {GROUP_ANNOTATION: "g", "volcano.sh/vgpu-podgroup-policy": "spread"}}),
            ({"GPUExclusiveRules": [{"team": "a", "tier": "b"}]}, {"labels": {"team": "a", "tier": "b", "x": "y"}}),
        ],
    )
    def test_pods_that_must_be_apart_share_no_card_with_each_other_only(self, arguments, marks):
        pods = [*(device_pod(name, vgpu(1), **marks) for name in "abc"), device_pod("d", vgpu(1), labels={"team": "a"})]

        result = simulate(
            [vgpu_node("n1", 9, 9), pod_group("g", 1), *pods], config=deviceshare(VGPUEnable=True, **arguments)
        )

        assert {name: text and text[:4] for name, text in given(result).items()} == {
            "a": "n1-1",
            "b": "n1-0",
            "c": None,
            "d": "n1-1",
        }

    def test_spread_prefers_a_node_with_an_idle_card(self):
        objects = [
            vgpu_node("n1", 9),
            vgpu_node("n2", 9, 9),
            *(tenant(n, n, f"{n}-0,NVIDIA,1,0:") for n in ("n1", "n2")),
        ]
        config = deviceshare(VGPUEnable=True, SchedulePolicy="spread", ScheduleWeight=2)

        nodes = explain([*objects, device_pod("p", vgpu(1))], config=config)["pods"][0]["nodes"]

        assert [nodes[name]["scores"]["deviceshare"] for name in ("n1", "n2")] == [0, 200]

    def test_an_earlier_container_yields_the_card_that_a_later_one_needs(self):
        result = simulate([vgpu_node("n1", 4, 9), device_pod("p", vgpu(4), vgpu(9))])

        assert given(result)["p"] == "n1-0,NVIDIA,4,0:;n1-1,NVIDIA,9,0:"

    def test_mig_instances_chosen_in_one_cycle_are_taken_and_sizes_follow_the_factor(self):
        config = device_config(nvidia={"knownMigGeometries": [A30_LAYOUTS], "gpuMemoryFactor": 1024})
        pods = [device_pod(name, vgpu(size)) for name, size in {"a": 7, "b": 1, "c": 6, "d": 1}.items()]

        result = simulate(
            [config, vgpu_node("n1", 24, model="NVIDIA A30", mode="mig"), *pods], config={"presets": ["gpu-packing"]}
        )

        assert [text and text.split(",")[0] for text in given(result).values()] == [
            *(f"n1-0[mixed-{i}]" for i in range(3)),
            None,
        ]

    def test_a_mig_card_with_no_known_geometry_is_shared_in_software(self):
        assert given(simulate([vgpu_node("n1", 9, mode="mig"), device_pod("p", vgpu(1))]))["p"] == "n1-0,NVIDIA,1,0:"

    def test_ids_match_exactly(self):
        cards = annotated(vgpu_node("n1", 9, 9), {VGPU_REGISTER: "a1,9,9,T4,true,:a10,9,9,T4,true,:"})

        assert given(simulate([cards, tenant("t", "n1", "a10,NVIDIA,9,0:"), device_pod("p", vgpu(9))]))["p"].startswith(
            "a1,"
        )


class TestGpuShare:
    def test_whole_cards_are_the_lowest_that_are_healthy_and_have_no_pod(self):
        cards = annotated(gpushare_node("n1", 5), {"volcano.sh/gpu-unhealthy-ids": "0"})
        cards["status"]["allocatable"]["volcano.sh/gpu-number"] = "4"
        old = tenant("old", "n1", "2", {"volcano.sh/gpu-number": 1}, key=GPU_INDEX)

        result = simulate(
            [cards, old, device_pod("p", {"volcano.sh/gpu-number": 3})], config=deviceshare(GPUNumberEnable=True)
        )

        assert given(result, GPU_INDEX)["p"] == "1,3,4"

    @pytest.mark.parametrize(("role", "index"), [("init", "0"), ("sidecars", None)])
    def test_a_sidecar_adds_to_the_sum_and_an_init_container_does_not(self, role, index):
        memory = {"volcano.sh/gpu-memory": 6}

        assert given(
            simulate([gpushare_node("n1", 2, 10), device_pod("p", memory, **{role: [memory]})]), GPU_INDEX
        ) == {"p": index}


UNPACKED = {"presets": []}  # the protocol's own choice of node and card


class TestHami:
    @pytest.mark.parametrize(
        ("annotations", "count", "cards"),
        [
            pytest.param({}, 1, "1", id="cards are spread"),
            pytest.param({"hami.io/gpu-scheduler-policy": "binpack"}, 1, "0", id="binpack"),
            pytest.param({"hami.io/gpu-scheduler-policy": "binpack,mutex"}, 1, "1", id="mutex"),
            pytest.param({"nvidia.com/numa-bind": "true"}, 2, "13", id="numa-bind"),
            pytest.param({"nvidia.com/numa-bind": "true"}, 3, "", id="no NUMA node has enough"),
            pytest.param({"hami.io/gpu-scheduler-policy": "numa"}, 3, "123", id="numa is a preference"),
            pytest.param({"hami.io/gpu-scheduler-policy": "topology-aware"}, 2, "23", id="the best link"),
            pytest.param({"nvidia.com/use-gputype": "t4", "nvidia.com/nouse-gputype": "tesla"}, 1, "", id="both lists"),
            pytest.param({"nvidia.com/use-gpuuuid": "n1-3,n1-2", "nvidia.com/nouse-gpuuuid": "n1-2"}, 1, "3", id="IDs"),
        ],
    )
    def test_annotations_choose_the_cards(self, annotations, count, cards):
        links = json.dumps([{"uuid": "n1-2", "score": {"n1-3": 100}}, {"uuid": "n1-3", "score": {"n1-2": 100}}])
        linked = annotated(hami_node("n1", *({"numa": i % 2} for i in range(4))), {"hami.io/node-nvidia-score": links})
        old = tenant("old", "n1", ",,0,0:;n1-0,NVIDIA,1,0:;", key=HAMI_CARDS)

        result = simulate(
            [linked, old, device_pod("p", hami(1, count=count), annotations=annotations)], config=UNPACKED
        )

        assert "".join(entry[3] for entry in (given(result, HAMI_CARDS)["p"] or "").split(":")[:-1]) == cards

    @pytest.mark.parametrize(("policy", "chosen"), [("", "n2"), ("spread", "n1")])
    def test_nodes_are_packed_unless_the_pod_says_otherwise(self, policy, chosen):
        old = tenant("old", "n2", "n2-0,NVIDIA,2000,0:;", key=HAMI_CARDS, cpu=16)
        work = device_pod("p", hami(1), annotations={"hami.io/node-scheduler-policy": policy})

        result = simulate([hami_node("n1", 16000), hami_node("n2", 16000), old, work], config=UNPACKED)

        assert nodes_of(result)["p"] == chosen

    def test_the_old_registration_and_the_config_maps_defaults_are_read(self):
        old = annotated(
            node("n1", gpus=10),
            {"hami.io/node-nvidia-register": "a,10,99,100,T4,0,false:b,10,99,100,T4,0,true,1,hami-core:"},
        )
        defaults = device_config("hami-scheduler-device", nvidia={"defaultMemory": 7, "defaultCores": 5})

        assert given(simulate([old, defaults, device_pod("p", hami())]), HAMI_CARDS) == {"p": "b,NVIDIA,7,5:;"}

    def test_mig_gives_the_smallest_profile_that_is_clear_of_those_in_use(self):
        card = hami_node("n1", {"devmem": 20000, "mode": "mig", "migProfiles": PROFILES})
        pods = [at(f"{i}s", device_pod(f"p{i}", {}, hami(size))) for i, size in enumerate((10, 6000, 6000, 10))]

        result = simulate([card, *pods])

        assert given(result, HAMI_CARDS)["p1"] == ";n1-0,NVIDIA,10000,28:;"
        instances = [text and json.loads(text)[0] for text in given(result, MIG).values()]
        assert [each and each["placement"]["start"] for each in instances] == [0, 2, None, 1]
        assert instances[1] == {
            "containerIndex": 1,
            "deviceIndex": 0,
            "gpuUUID": "n1-0",
            "profile": "2g",
            "placement": {"start": 2, "size": 2},
        }

    def test_a_resource_quota_binds_the_sum_over_cards_until_a_pod_ends_or_it_is_raised(self):
        def quota(most):
            return manifest("v1", "ResourceQuota", "team/q", spec={"hard": {"limits.nvidia.com/gpumem": most}})

        first = device_pod("team/a", hami(4000, count=2), annotations={"sim.pumice/run-for": "10s"})
        later = [device_pod(name, hami(percent=50)) for name in ("team/b", "team/c", "other/d")]

        result = simulate([hami_node("n1", *[16000] * 4), quota("10000"), at("20s", quota("16000")), first, *later])

        bound = {event["name"]: event["time"] for event in result["events"] if event["type"] == "Bound"}
        assert bound == {"a": 0, "d": 0, "b": 10, "c": 20}


class TestAscend:
    def test_slices_in_software_are_not_rounded_and_need_a_node_that_makes_them(self):
        soft = annotated(ascend_node("n2", 1), {"hami-vnpu-core": "true"})
        pods = [
            device_pod(name, ascend(4096, cores=60), annotations={"huawei.com/vnpu-mode": "hami-core"}) for name in "ab"
        ]

        result = simulate([ascend_node("n1", 1), soft, *pods])

        assert given(result, "huawei.com/Ascend310P") == {"a": '[{"UUID":"n2-0","memory":4096,"core":60}]', "b": None}

    def test_containers_get_different_chips_and_memory_above_every_template_is_a_whole_one(self):
        result = simulate([ascend_node("n1", 3), device_pod("p", ascend(1), ascend(1), ascend(24000))])

        slices = json.loads(given(result, "huawei.com/Ascend310P")["p"])
        assert slices == [{"UUID": "n1-0", "temp": "vir01"}, {"UUID": "n1-1", "temp": "vir01"}, {"UUID": "n1-2"}]

    def test_910_chips_come_from_the_network_with_most_room_and_that_scores(self):
        chips = ascend_node("n1", 5, "Ascend910B", 64000, networks=[0, 0, 1, 1, 1])
        objects = [device_config(vnpus=[CHIP_910]), chips, device_pod("p", ascend(count=2, word="Ascend910B"))]
        config = deviceshare(AscendHAMiVNPUEnable=True, SchedulePolicy="spread", ScheduleWeight=1)

        assert (
            given(simulate(objects, config=config), "huawei.com/Ascend910B")["p"] == '[{"UUID":"n1-2"},{"UUID":"n1-3"}]'
        )
        assert explain(objects, config=config)["pods"][0]["nodes"]["n1"]["scores"] == {"deviceshare": 110}


class TestMindCluster:
    @staticmethod
    def held(name, text, real="Ascend310P-2c-100-0_0"):
        return annotated(tenant(name, "n1", text, key=NPU_CORES), {"huawei.com/AscendReal": real} if real else {})

    @pytest.mark.parametrize(
        ("held", "cores", "labels", "expected"),
        [
            pytest.param([], 16, {}, "0,2", id="whole chips that are healthy"),
            pytest.param([], 12, {}, None, id="neither a template nor whole chips"),
            pytest.param([("2-vir01",)], 4, {"vnpu-level": "high"}, "2-vir04", id="the fullest chip first"),
            pytest.param([("0",), ("2-vir04",)], 4, {"vnpu-level": "high"}, "2-vir04_3c", id="high falls back"),
            pytest.param([("2-vir01",)], 4, {"vnpu-dvpp": "yes"}, "0-vir04_4c_dvpp", id="video keeps apart"),
            pytest.param([("2-vir04_4c_dvpp",)], 4, {"vnpu-dvpp": "no"}, "2-vir04_3c_ndvpp", id="but for no video"),
            pytest.param([("2-vir01", f"x_{i}") for i in range(3)], 4, {}, "0-vir04_3c", id="three vGroups"),
            pytest.param([("2-vir01", f"x_{i}") for i in range(3)], 2, {}, "2-vir02_1c", id="leave one"),
            pytest.param([("2-vir01", "")], 1, {}, "0-vir01", id="a slice that is not made yet"),
        ],
    )
    def test_cores_and_labels_choose_the_slice(self, held, cores, labels, expected):
        tenants = [self.held(f"t{index}", *each) for index, each in enumerate(held)]

        result = simulate([*mindcluster_node("n1", 3, "Ascend310P-1"), *tenants, npu_pod("p", cores, labels=labels)])

        assert given(result, NPU_CORES)["p"] == expected

    def test_a_node_that_needs_no_fallback_beats_a_fuller_one(self):
        objects = [*mindcluster_node("n1", 1), *mindcluster_node("n2", 1), self.held("t", "0-vir04")]
        pods = [npu_pod("high", 4, labels={"vnpu-level": "high"}), npu_pod("low", 2)]

        assert [nodes_of(simulate([*objects, each]))[each["metadata"]["name"]] for each in pods] == ["n2", "n1"]

    def test_the_cluster_managers_reports_are_followed(self):
        def report(name, value):
            return manifest("v1", "ConfigMap", f"mindx-dl/{name}", data={name: json.dumps(value)})

        state = {"mindx-dl-deviceinfo-n1": {"DeviceList": {"huawei.com/Ascend310P": "Ascend310P-0"}}}
        status = report("cluster-info-node-cm", {"mindx-dl-nodeinfo-n1": {"NodeStatus": "PreSeparate"}})
        objects = [
            *(mindcluster_node("n1", 1)[0], at("10s", report("cluster-info-device-0", state))),
            *(annotated(status, {"sim.pumice/delete-at": "20s"}), npu_pod("p", 1)),
        ]

        result = simulate(objects, config=deviceshare(AscendMindClusterVNPUEnable=True))

        assert [event["time"] for event in result["events"] if event["type"] == "Bound"] == [20]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (deviceshare(VGPUEnable=True, GPUNumberEnable=True), "cannot be on together with deviceshare.VGPUEnable"),
        (deviceshare(GPUExclusiveRules={"a": "b"}), "expected a list of label maps"),
        (deviceshare(GPUExclusiveRules=[{"a": 1}]), "expected labels and their values as strings"),
        ({"presets": ["gpu-pack"]}, "presets[0]: expected gpu-packing"),
    ],
)
def test_bad_settings_are_refused(config, words):
    done = run("simulate", objects=[node("n1")], config=config)

    assert (done.status, words in done.stderr) == (2, True), done.stderr


def test_the_pods_of_a_deployment_are_one_pod_group_to_spread_over_cards():
    metadata = {"labels": {"app": "d"}, "annotations": {"volcano.sh/vgpu-podgroup-policy": "spread"}}
    template = {"metadata": metadata, "spec": device_pod("any", vgpu(10))["spec"]}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "d"}}, "template": template}

    result = simulate([vgpu_node("n", 100, 100), manifest("apps/v1", "Deployment", "d", spec=spec)])

    assert set(given(result).values()) == {"n-0,NVIDIA,10,0:", "n-1,NVIDIA,10,0:", None}
