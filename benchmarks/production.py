"""Measures `pumice simulate` on full clusters with every feature in use. Each goal is a ratio of two runs."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

import click

from benchmarks.checkouts import Checkout, Cost, Load
from benchmarks.loads import full_cluster, production_day
from benchmarks.loads.production_day import DAY
from benchmarks.quality import Quality

_QUALITY_SEEDS = 5
_ROW = "{:<56}{:>10}{:>10}{:>8}  {}"


@dataclass(frozen=True)
class Setup:
    """What is compared, and the size and seed of the production day."""

    ours: Checkout
    baseline: Checkout | None
    nodes: int
    seed: int

    def day(self, until: int = DAY, times: int = 1, seed_offset: int = 0) -> Load:
        nodes = self.nodes * times
        manifests = partial(production_day.generate, nodes, 5 * nodes, self.seed + seed_offset)
        return Load(manifests, production_day.CONFIG, until)


@dataclass(frozen=True)
class Row:
    """Two figures, and the goal for how they compare."""

    name: str
    measured: float
    reference: float | None
    result: str = ""
    goal: str = ""
    is_met: bool = True

    def __str__(self) -> str:
        reference = "" if self.reference is None else f"{self.reference:,.2f}"
        goal = self.goal + ("" if self.is_met else ", MISSED")
        return _ROW.format(self.name, f"{self.measured:,.2f}", reference, self.result, goal).rstrip()


def _at_most(times: float, name: str, measured: float, reference: float) -> Row:
    ratio = f"{measured / reference:.2f}x" if reference else "-"
    return Row(name, measured, reference, ratio, f"at most {times:g}x", measured <= times * reference)


def _speed_up(setup: Setup) -> Iterator[Row]:
    load = setup.day(until=DAY // 2)
    name, ours = f"12 hours on {setup.nodes:,} nodes, CPU s", setup.ours.cost(load).cpu_seconds
    if setup.baseline is None:
        yield Row(name, ours, None)
        return
    theirs = setup.baseline.cost(load).cpu_seconds
    name += f", against {setup.baseline.name}"
    yield Row(name, ours, theirs, f"{theirs / ours:.2f}x", "at least 15x as fast", theirs >= 15 * ours)


def _scaling(setup: Setup) -> Iterator[Row]:
    small, large = setup.ours.cost(setup.day()), setup.ours.cost(setup.day(times=10))
    name = f"the day on {10 * setup.nodes:,} nodes against {setup.nodes:,}"
    yield _at_most(20, f"{name}, CPU s", large.cpu_seconds, small.cpu_seconds)
    yield _at_most(10, f"{name}, MiB", large.mebibytes, small.mebibytes)


def _gang_preempts(setup: Setup) -> Iterator[Row]:
    def cpu_seconds(variant: str) -> float:
        cost = setup.ours.cost(Load(partial(full_cluster.gang_preempts, 200, 160, variant)))
        evicted = 0 if variant == "parts-short" else 160 * 8
        return _checked(cost, variant, evicted).cpu_seconds

    plain = cpu_seconds("plain")
    for variant in full_cluster.GANG_VARIANTS:
        if variant != "plain":
            yield _at_most(2, f"a gang preempts: {variant} against plain, CPU s", cpu_seconds(variant), plain)


def _deep_backlog(setup: Setup) -> Iterator[Row]:
    mixed, flat = (
        _checked(setup.ours.cost(Load(partial(full_cluster.deep_backlog, 1000, 1000, flat=flat))), "deep-backlog", 0)
        for flat in (False, True)
    )
    yield _at_most(1.5, "a deep backlog: two priorities against one, CPU s", mixed.cpu_seconds, flat.cpu_seconds)


def _at_the_limit(setup: Setup) -> Iterator[Row]:
    large, small = (
        _checked(setup.ours.cost(Load(partial(full_cluster.at_the_limit, nodes))), "at-the-limit", evicted=nodes)
        for nodes in (5000, 500)
    )
    yield _at_most(12, "a queue at its limit: 5,000 nodes against 500, CPU s", large.cpu_seconds, small.cpu_seconds)


def _checked(cost: Cost, name: str, evicted: int) -> Cost:
    if cost.summary["evicted"] != evicted:
        raise click.ClickException(f"{name}: expected {evicted:,} pods to be evicted, got {cost.summary}")
    return cost


def _mean_quality(setup: Setup, checkout: Checkout, preset: str = "") -> Quality:
    days = (replace(setup.day(seed_offset=offset), preset=preset) for offset in range(_QUALITY_SEEDS))
    return Quality(*map(statistics.fmean, zip(*(astuple(checkout.quality(day)) for day in days), strict=True)))


def _goodput(setup: Setup) -> Iterator[Row]:
    added, plain = (setup.ours.cost(replace(setup.day(), preset=preset)).cpu_seconds for preset in ("goodput", ""))
    yield _at_most(1.2, "the day with goodput against without, CPU s", added, plain)
    added, plain = (_mean_quality(setup, setup.ours, preset).lost_gpu_hours for preset in ("goodput", ""))
    yield _at_most(0.667, "the day with goodput against without, lost GPU-hours", added, plain)


def _quality(setup: Setup) -> Iterator[Row]:
    names = use, lost, wait = "GPU use, %", "lost GPU-hours", "large jobs' mean wait, s"
    ours = _mean_quality(setup, setup.ours)
    if setup.baseline is None:
        yield from (Row(name, figure, None) for name, figure in zip(names, astuple(ours), strict=True))
        return
    theirs = _mean_quality(setup, setup.baseline)
    gain = ours.gpu_use - theirs.gpu_use
    yield Row(use, ours.gpu_use, theirs.gpu_use, f"{gain:+.2f}", "at most 1 point lower", gain >= -1)
    yield _at_most(1.1, lost, ours.lost_gpu_hours, theirs.lost_gpu_hours)
    yield _at_most(1.1, wait, ours.large_jobs_wait, theirs.large_jobs_wait)


# `goodput` and `quality` are last: they read whole outputs, and children inherit this process's peak memory.
_PARTS: dict[str, Callable[[Setup], Iterator[Row]]] = {
    "speed-up": _speed_up,
    "scaling": _scaling,
    "gang-preempts": _gang_preempts,
    "deep-backlog": _deep_backlog,
    "at-the-limit": _at_the_limit,
    "goodput": _goodput,
    "quality": _quality,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option(
    "--against",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another checkout, with its own .venv, as the baseline of speed-up and quality.",
)
@click.option(
    "--saved",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the baseline's results in this file, and use those that it already has.",
)
@click.option("--quality", is_flag=True, help=f"Also judge the decisions, as the mean of {_QUALITY_SEEDS} seeds.")
@click.option("--nodes", type=click.IntRange(20), default=200, show_default=True, help="Of the day, with 5 jobs each.")
@click.option("--seed", type=int, default=1, show_default=True, help="Of the day.")
def main(
    parts: tuple[str, ...], against: Path | None, saved: Path | None, quality: bool, nodes: int, seed: int
) -> None:
    """Runs the parts named, or all but goodput and quality, and fails if a goal is missed. Use an idle machine."""
    if against and not (against / ".venv/bin/python").exists():
        raise click.UsageError(f"{against} has no .venv: run `make lint` there")
    if saved and not against:
        raise click.UsageError("--saved needs --against")
    setup = Setup(Checkout(), Checkout(against, saved) if against else None, nodes, seed)
    chosen = set(parts or _PARTS.keys() - {"goodput", "quality"}) | ({"quality"} if quality else set())
    click.echo(_ROW.format("", "measured", "against", "result", "goal"))
    missed = 0
    for name, part in _PARTS.items():
        for row in part(setup) if name in chosen else ():
            click.echo(row)
            missed += not row.is_met
    if missed:
        raise click.ClickException(f"goals missed: {missed}")


if __name__ == "__main__":
    main()
