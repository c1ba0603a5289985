"""How the figures of the network benchmark are worked out and judged."""

import math
from collections.abc import Iterator, Sequence

from processes import BenchError, Run
from report import number
from sharing_figures import MIB, Figure, paired_cost, skipped

IMAGES = "(images)"


def waits_by_function(run: Run) -> dict[str, int]:
    if not run.counts:
        raise BenchError("the client printed no GPUMUX_STATS")
    return {name: counts.waits for name, counts in run.counts.items() if name != IMAGES}


def waits(run: Run) -> int:
    return sum(waits_by_function(run).values())


def waits_in_a_step(few: Run, many: Run, more_steps: int) -> Figure:
    """The runs differ only in their number of steps, so the start cancels out."""
    return Figure("  round trips in a step", (waits(many) - waits(few)) / more_steps, most=1)


def step_time(step: float, baseline: float, baseline_name: str, round_trip: float) -> Figure:
    """All are in seconds."""
    detail = f"{number(step * 1e3)} ms against {number(baseline * 1e3)} ms"
    return Figure(
        f"  round trips' time beyond {baseline_name}", (step - baseline) / round_trip, most=1.2, detail=detail
    )


def megabits(rate: float) -> str:
    return f"{number(rate * 8 / 1e6)} Mbit/s"


def part_of_link(label: str, rate: float, bits: float) -> Figure:
    return Figure(label, 100 * rate * 8 / bits, "%", least=90, detail=megabits(rate))


def against_bare(label: str, rate: float, bare: float) -> Figure:
    return Figure(label, rate / bare, "x", least=0.9, detail=f"{number(rate / 1e9)} of {number(bare / 1e9)} GB/s")


def gain(label: str, on: float, off: float, least: float | None = 3) -> Figure:
    return Figure(label, on / off, "x", least=least, detail=f"{megabits(on)} against {megabits(off)}")


def cost(label: str, pairs: Sequence[tuple[float, float]]) -> Figure:
    return paired_cost(label, pairs, 3, megabits)


def start(name: str, run: Run) -> Iterator[Figure]:
    most = sorted(waits_by_function(run).items(), key=lambda each: -each[1])[:3]
    yield Figure(f"{name}: start to first result", run.figures["first_result_ms"] / 1e3, "s")
    yield Figure("  round trips", waits(run), detail=", ".join(f"{count} in {function}" for function, count in most))
    if images := run.counts.get(IMAGES):
        yield Figure("  kernel images sent", images.bytes / MIB, "MiB", detail=f"{images.calls} were loaded")


def second_start(first: Run, second: Run, plain: Run) -> Iterator[Figure]:
    """`plain` is like the second, without look-ahead."""
    for later in (second, plain):
        if not math.isclose(first.figures["result"], later.figures["result"], rel_tol=1e-3, abs_tol=1e-5):
            raise BenchError(f"wrong result: {later.figures['result']}, and {first.figures['result']} the first time")
    yield Figure("round trips, against no look-ahead", 100 * waits(second) / waits(plain), "%", most=50)
    label = "image bytes, against the first run"
    if IMAGES not in first.counts or IMAGES not in second.counts:
        yield skipped(label, f"GPUMUX_STATS has no row {IMAGES}")
    elif first.counts[IMAGES].bytes == 0:
        raise BenchError("the first run sent no image, so the server's cache was not empty")
    else:
        yield Figure(label, 100 * second.counts[IMAGES].bytes / first.counts[IMAGES].bytes, "%", most=5)
