"""How many GPUs some amounts come to, by the names of their resources. NPUs and TPUs count as GPUs."""

from __future__ import annotations

import re
from typing import NamedTuple

from pumice.api.memos import memoized
from pumice.api.quantity import Amounts

_WHOLE = re.compile(
    r"[^/]+/(gpu|npu|tpu|dcu|gaudi|neuron|neurondevice|Ascend\d+[A-Z0-9]*)|gpu\.intel\.com/(i915|xe)", re.ASCII
)
_MIG = re.compile(r"nvidia\.com/mig-([1-7])g\..*")
_MIG_SLICES = 7
_CARD_COUNT = re.compile(r"volcano\.sh/v?gpu-number")
_CARD_PART = re.compile(r"[^/]+/(v?gpu-?mem.*|npu-core)")
ACCELERATOR = re.compile(r"(?<![a-z])v?([gnt]pu|ascend|gaudi|neuron)", re.IGNORECASE)


class Sizes(NamedTuple):
    """What some requests or some allocatable amounts come to."""

    whole: float  # GPUs under an ordinary device plugin's names
    asked: float  # those, or the cards of which a share is wanted
    cpu: int
    memory: int


@memoized(4096)
def sizes(amounts: Amounts) -> Sizes:
    whole, cards, parts = 0.0, 0, False
    for name, size in amounts:
        if _WHOLE.fullmatch(name):
            whole += size
        elif slices := _MIG.fullmatch(name):
            whole += size * int(slices[1]) / _MIG_SLICES
        elif _CARD_COUNT.fullmatch(name):
            cards += size
        elif _CARD_PART.fullmatch(name):
            parts = True
    named = dict(amounts)
    return Sizes(whole, whole + cards or float(parts), named.get("cpu", 0), named.get("memory", 0))


@memoized(4096)
def counted(amounts: Amounts) -> float:
    """The GPUs among what a queue is charged, where a part of a card may count as one."""
    devices = [size for name, size in amounts if name.startswith("deviceclass/") and ACCELERATOR.search(name)]
    plain = sizes(tuple(each for each in amounts if not each[0].startswith("deviceclass/")))
    cards = [size for name, size in amounts if _CARD_COUNT.fullmatch(name)]
    return max(plain.whole + sum(cards), sum(devices))  # an extended resource may be charged as both


@memoized(4096)
def weight(amounts: Amounts) -> float:
    """The GPUs by which a pod's lost time is multiplied. The work of a pod that has none counts for a little."""
    return max(counted(amounts), sizes(amounts).asked) or 1 / 128
