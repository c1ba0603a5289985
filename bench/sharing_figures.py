"""The figures of the sharing benchmark, and how each is worked out and judged."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from processes import BenchError
from report import number

MIB = 1 << 20
NEEDS_GPU = "needs a GPU"


@dataclass(frozen=True)
class Figure:
    """A measurement and its bounds. One that could not be taken has no value, and the reason as its detail."""

    label: str
    value: float | None
    unit: str = ""
    least: float | None = None
    most: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool | None:
        if self.value is None or (self.least is None and self.most is None):
            return None
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)

    def __str__(self) -> str:
        if self.value is None:
            return f"  {self.label:<54} {self.detail}"
        if self.least is not None and self.most is not None:
            target = f"{self.least:.5g} to {self.most:.5g}"
        else:
            target = (
                f">= {self.least:g}" if self.least is not None else "" if self.most is None else f"<= {self.most:g}"
            )
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        measured = f"{self.value:.1f}" if self.unit == "%" else number(self.value)
        return f"  {self.label:<54} {measured:>7} {self.unit:<3}  {target:<16} {verdict:<6}  {self.detail}".rstrip()


def skipped(label: str, reason: str = NEEDS_GPU) -> Figure:
    return Figure(label, None, detail=reason)


def part_of(label: str, rate: float, reference: float, percent: float, points: float) -> Figure:
    detail = f"{number(rate)} of {number(reference)} a second"
    return Figure(label, 100 * rate / reference, "%", percent - points, percent + points, detail)


def total(rates: Sequence[float], alone: Sequence[float]) -> float:
    """Unlike kernels can be added once each client's are a part of what it does alone."""
    return 100 * sum(rate / whole for rate, whole in zip(rates, alone, strict=True))


def totals(rates: Sequence[float], alone: Sequence[float], native: Sequence[float] | None) -> Iterator[Figure]:
    ours = total(rates, alone)
    yield Figure("  total, against alone", ours, "%", least=97)
    label = "  total, against native time-slicing"
    if native is None:
        yield skipped(label)
    else:
        theirs = total(native, alone)
        yield Figure(label, ours / theirs, "x", least=0.97, detail=f"native has {theirs:.1f}% of our rates alone")


def p99(values: Sequence[float]) -> float:
    """By nearest rank, so it is a value that was seen."""
    if not values:
        raise BenchError("no request was made in the time measured")
    return sorted(values)[math.ceil(99 * len(values) / 100) - 1]


def ledger_error(label: str, ledger: float, driver: float | None) -> Figure:
    if driver is None:
        return skipped(label, f"{NEEDS_GPU}; the ledger has {ledger / MIB:.0f} MiB")
    allowed = max(64, 0.02 * driver / MIB)
    detail = f"ledger {ledger / MIB:.0f}, driver {driver / MIB:.0f}"
    return Figure(label, (ledger - driver) / MIB, "MiB", -allowed, allowed, detail)


def paired_cost(label: str, pairs: Sequence[tuple[float, float]], most: float, show: Callable[[float], str]) -> Figure:
    """Each pair is a rate with a feature and one without, taken back to back so that the machine's drift cancels."""
    costs = sorted(100 * (off / on - 1) for on, off in pairs)
    detail = "{} against {}".format(*(show(statistics.median(rates)) for rates in zip(*pairs, strict=True)))
    # The ranks between which the median lies with 95% confidence, whatever the distribution.
    if (rank := math.floor(len(costs) / 2 - math.sqrt(len(costs)))) >= 0:
        detail += f"; 95% interval {costs[rank]:.1f} to {costs[-1 - rank]:.1f}"
    return Figure(label, statistics.median(costs), "%", most=most, detail=detail)
