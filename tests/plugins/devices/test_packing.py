import random

import pytest

from benchmarks import openb_trace
from benchmarks.openb_trace import Host, Shape
from pumice.plugins.devices.packing.fragmentation import worth_of_gaps
from tests.support.cli import run, simulate
from tests.support.devices import (
    HAMI_CARDS,
    at,
    device_pod,
    deviceshare,
    given,
    hami,
    hami_node,
    pods_of,
    tenant,
    vgpu,
    vgpu_node,
)
from tests.support.manifests import node, pod

PACKING = ("--config", "gpu-packing")
HOSTS = [*[Host(96_000, 400_000, [1000] * 8, "A")] * 12, *[Host(104_000, 500_000, [1000] * 2, "B")] * 8]
GPU_PODS = [
    Shape(cpu, 20_000, cards, size, ())
    for cpu, cards, size, count in [
        (4000, 1, 800, 9),
        (8000, 1, 450, 8),
        (3000, 1, 200, 4),
        (12_000, 1, 1000, 30),
        (40_000, 4, 1000, 1),
    ]
    for _ in range(count)
]


def allocated(pods, seed, *flags, config=None):
    arrivals, hosts = openb_trace.arrange(pods, HOSTS, 1.3, seed)
    return openb_trace.audit(
        arrivals, hosts, simulate(openb_trace.manifests(arrivals, hosts), *flags, config=config), 1.3
    )


@pytest.mark.parametrize("without_gpu", [4, 14], ids=["CPU to spare", "CPU runs out"])
def test_it_allocates_more_than_binpack_and_passes_over_no_pod(without_gpu):
    pods = GPU_PODS + [Shape(24_000, 20_000, 0, 0, ())] * without_gpu
    binpack = deviceshare("binpack", VGPUEnable=True, SchedulePolicy="binpack", ScheduleWeight=10)

    gains = [allocated(pods, seed, *PACKING) - allocated(pods, seed, config=binpack) for seed in range(3)]

    assert sum(gains) / len(gains) > 1


def test_a_small_pod_takes_the_gap_that_nothing_else_fills_though_another_is_tighter_for_others():
    held = [550, 700, *[550, 450] * 4]
    cards = [
        tenant(f"t{i}", "n1", f"n1-{min(i, (i + 2) // 2)},NVIDIA,{size},0:", vgpu(size)) for i, size in enumerate(held)
    ]

    result = simulate([vgpu_node("n1", *[1000] * 8), *cards, device_pod("small", vgpu(100))], *PACKING)

    assert given(result)["small"] == "n1-1,NVIDIA,100,0:"


def test_plain_gpus_are_packed_and_other_pods_keep_off_their_cpu():
    nodes = [node("a-gpu", 16, gpus=2), node("b-gpu", 16, gpus=2), node("c-cpu", 16)]
    pods = [pod("g1", 8, gpus=1), pod("g2", 8, gpus=1), pod("cpu", 8), pod("g3", 16, gpus=2)]

    result = simulate([*nodes, *(at(f"{i}s", each) for i, each in enumerate(pods))], *PACKING)

    assert pods_of(result)["cpu"]["spec"]["nodeName"] == "c-cpu"
    assert result["summary"]["pending"] == 0


def test_what_comes_later_changes_no_earlier_choice():
    arrivals, hosts = openb_trace.arrange(GPU_PODS, HOSTS, 0.8, 0)
    other = arrivals[:60] + [Shape(1000, 1000, 1, 330, ())] * 60

    first, second = (given(simulate(openb_trace.manifests(each, hosts), *PACKING)) for each in (arrivals, other))

    assert all(first[f"pod-{index}"] == second[f"pod-{index}"] for index in range(60))


@pytest.mark.parametrize(
    ("annotations", "card"),
    [
        ({}, "n1-0"),
        ({"hami.io/gpu-scheduler-policy": "spread"}, "n1-1"),
        ({"hami.io/node-scheduler-policy": "spread"}, "n2-0"),
    ],
)
def test_a_pod_that_names_its_own_policy_keeps_it(annotations, card):
    old = tenant("old", "n1", "n1-0,NVIDIA,4000,0:;", key=HAMI_CARDS)
    work = device_pod("p", hami(4000), annotations=annotations)

    result = simulate([hami_node("n1", 16000, 16000), hami_node("n2", 16000, 16000), old, work])

    assert given(result, HAMI_CARDS)["p"].startswith(card)


def test_the_preset_can_be_listed_in_a_file_and_says_what_it_replaces():
    config = [deviceshare("binpack", VGPUEnable=True), {"presets": ["gpu-packing"]}]

    done = run("explain", "-o", "json", objects=[node("n1", gpus=1), pod("p", gpus=1)], config=config)

    assert list(done.json()["pods"][0]["nodes"]["n1"]["scores"]) == ["gpu-packing"]
    assert "presets[0]: takes the place of the score binpack" in done.stderr


@pytest.mark.parametrize(
    ("demand", "worths"),
    [
        pytest.param({800: 10, 200: 1}, {200: 0, 800: 1000}, id="a size with gaps to spare is free"),
        pytest.param({800: 1, 200: 10}, {199: 0, 200: 200, 800: 800}, id="otherwise it costs its share"),
        pytest.param({400: 5}, {399: 0, 400: 500, 999: 1000}, id="two to a card"),
    ],
)
def test_a_gap_is_worth_the_cards_that_it_saves(demand, worths):
    assert {gap: round(worth_of_gaps(demand)[gap]) for gap in worths} == worths


@pytest.mark.parametrize("seed", range(5))
def test_no_card_is_worth_more_than_one_and_the_pods_no_less_than_their_size(seed):
    dice = random.Random(seed)
    demand = {dice.randint(1, 1000): dice.randint(1, 500) for _ in range(32)}

    worth = worth_of_gaps(demand)

    assert worth[1000] == pytest.approx(1000, rel=0.01)
    assert sum(worth[size] * count for size, count in demand.items()) >= 0.99 * sum(s * c for s, c in demand.items())


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda each: each["spec"].pop("nodeName"), "passed over"),
        (
            lambda each: each["metadata"]["annotations"].update(
                {"volcano.sh/vgpu-ids-new": "GPU-node-0000-0,N,800,0:"}
            ),
            "full",
        ),
    ],
)
def test_the_benchmarks_audit_finds_a_wrong_result(spoil, words):
    arrivals, hosts = GPU_PODS[:2], {"node-0000": Host(96_000, 400_000, [1000] * 2, "A")}
    result = simulate(openb_trace.manifests(arrivals, hosts), *PACKING)

    spoil(pods_of(result)["pod-1"])

    with pytest.raises(ValueError, match=words):
        openb_trace.audit(arrivals, hosts, result, 1.3)
