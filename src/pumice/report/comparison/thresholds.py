"""`--fail-if`: conditions on the candidate's figures, such as `p95-wait>1h` or `vision:median-wait>+10%`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.times import parse_duration
from pumice.api.wire import one_of
from pumice.report.comparison.figures import METRICS, Comparison, Metric, Pair
from pumice.report.comparison.waits import NEVER, of_the_started
from pumice.report.words import some_of

_FORM = re.compile(r"\s*(?:(.+):)?\s*([\w-]+)\s*([<>]=?)\s*([+-]?)\s*([^\s%+-]+)\s*(%?)\s*")
_SIGNS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le}
_OF_THE_NODES = ("nodes", "gpus")
_OF_THE_WHOLE = (*_OF_THE_NODES, "offered-gpu-hours", "node-hours", "run-length")
_EVERY_QUEUE = "*"


@dataclass(frozen=True)
class Threshold:
    """One `--fail-if` condition."""

    text: str
    queue: str  # empty for the whole cluster
    metric: Metric
    sign: str
    amount: float
    is_change: bool  # from the baseline
    is_relative: bool  # `amount` is a part of the baseline's figure

    @staticmethod
    def parse(text: str) -> Threshold:
        """Raises `ValueError` with what would work."""
        if not (match := _FORM.fullmatch(text)):
            raise ValueError(f"expected a condition such as 'p95-wait>1h' or 'goodput<-5%', in quotes, got {text!r}")
        queue, name, sign, direction, number, percent = (part or "" for part in match.groups())
        if (metric := METRICS.get(name)) is None:
            raise ValueError(f"expected {one_of(list(METRICS))}, got {name!r}")
        if queue and name in _OF_THE_WHOLE:
            raise ValueError(f"{name} is a figure of the whole cluster, not of a queue")
        is_share = metric.unit == "share"
        if is_share and not percent:
            raise ValueError(f"expected a percentage for {name}, such as 60% or -5%, got {text!r}")
        if percent and not direction and not is_share:
            raise ValueError(f"a percentage of {name} is a change, and needs a sign, such as +{number}%")
        amount = _amount(number, is_duration=metric.unit == "seconds" and not percent) / (100 if percent else 1)
        signed = -amount if direction == "-" else amount
        return Threshold(text, queue, metric, sign, signed, bool(direction), bool(percent) and not is_share)

    def evaluate(self, queue: str, pair: Pair) -> Verdict:
        name, crosses = self.metric.name, _SIGNS[self.sign]
        if self.is_change and pair.before[name] == pair.after[name] == NEVER:
            # Neither says how long. Leaving more jobs out is the longer, and otherwise the rest decide.
            before, after = (side["never-started"] or 0 for side in pair)
            if before != after:
                return Verdict(self, queue, "never-started", before, after, crosses(after, before))
            name = of_the_started(name)
        old, new = pair.before[name], pair.after[name]
        limit = self.amount
        if self.is_change:
            limit = round((old or 0) * (1 + limit) if self.is_relative else (old or 0) + limit, 6)
        return Verdict(self, queue, name, old, new, new is not None and crosses(new, limit))


class Verdict(NamedTuple):
    """Whether a threshold was crossed, in one queue or in the whole cluster."""

    threshold: Threshold
    queue: str
    figure: str  # that which decided
    before: float | None
    after: float | None
    is_crossed: bool

    def __str__(self) -> str:
        say = METRICS.get(self.figure, self.threshold.metric).say
        where = f"in queue {self.queue}, " if self.queue else ""
        return f"{self.threshold.text}: {where}{self.figure} is {say(self.after)}, against {say(self.before)}"


def evaluate(comparison: Comparison, thresholds: Sequence[Threshold]) -> list[Verdict]:
    """Raises `InputError` for a threshold that has nothing to measure: it would pass for ever."""
    return [verdict for threshold in thresholds for verdict in _verdicts(comparison, threshold)]


def _verdicts(comparison: Comparison, threshold: Threshold) -> list[Verdict]:
    queues, queue = comparison.queues, threshold.queue
    if not queue:
        pairs = {"": comparison.total}
    elif queue == _EVERY_QUEUE:
        pairs = queues
    elif queue in queues:
        pairs = {queue: queues[queue]}
    else:
        raise _idle(
            threshold, f"no job is in a queue {queue!r}; those with jobs are {some_of(list(queues), 10) or 'none'}"
        )
    if all(side[threshold.metric.name] is None for pair in pairs.values() for side in pair):
        lacks = {"gpu-use": "there are no GPUs", "goodput": "no GPU was held for any time"}
        raise _idle(threshold, lacks.get(threshold.metric.name, "no job had to be placed"))
    verdicts = [threshold.evaluate(name, pair) for name, pair in pairs.items()]
    is_idle = comparison.baseline.is_idle and comparison.candidate.is_idle
    if is_idle and threshold.metric.name not in _OF_THE_NODES and not any(each.is_crossed for each in verdicts):
        raise _idle(threshold, "no job ran on either side")
    return verdicts


def _idle(threshold: Threshold, why: str) -> InputError:
    return InputError([Problem(why, subject=f"--fail-if {threshold.text}")])


def _amount(text: str, *, is_duration: bool) -> float:
    try:
        amount = parse_duration(text) if is_duration else float(text)
    except (FieldError, ValueError):
        amount = math.nan
    if not math.isfinite(amount):
        raise ValueError(f"expected {'a duration such as 90s or 1h30m' if is_duration else 'a number'}, got {text!r}")
    return amount
