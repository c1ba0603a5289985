"""The rows of the network benchmark."""

import contextlib
import math
import os
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import network_figures as judge
from links import Link, Remote, bare_rate, limited, remote
from loads import Client, Command, alternate, started
from processes import BenchError, Run, measure
from relay import slow_link
from run import program
from sharing_figures import MIB, Figure, skipped
from sharing_rig import Program, Rig

Figures = Iterator[Figure]
Rates = dict[str, float]  # Bytes a second, by way.

LOAD = sys.executable, str(Path(__file__).with_name("network_load.py"))
COUNTED = {"GPUMUX_STATS": "1"}
WAYS = "up", "down"
MEMORIES = "pageable", "pinned"
GIGABIT, HUNDRED_MEGABITS = 1e9, 1e8
# What one copy moves over a link of each rate, and over loopback.
SIZES = {HUNDRED_MEGABITS: 16 * MIB, GIGABIT: 64 * MIB, None: 256 * MIB}
# For each of --seconds. On loopback, two copies with the same settings can differ by a fifth.
LOOPBACK_PAIRS = 40


def is_trial(rig: Rig) -> bool:
    return rig.seconds < 1


def quick(rig: Rig) -> list[str]:
    return ["--quick"] if is_trial(rig) else []


def size_for(rig: Rig, bits: float | None) -> int:
    return max(1, round(SIZES[bits] / MIB * min(1, rig.seconds))) * MIB


def without(optimisation: str) -> dict[str, str]:
    return {"GPUMUX_DISABLE": ",".join(filter(None, [os.environ.get("GPUMUX_DISABLE"), optimisation]))}


def finished(words: Sequence[str], environment: Mapping[str, str], limit: float) -> Run:
    run = measure(list(words), dict(environment), limit, None)
    if run.failure:
        raise BenchError(run.failure)
    return run


@contextlib.contextmanager
def delayed(rig: Rig, round_trip: float) -> Iterator[tuple[Remote, float]]:
    """A server with keys behind the delaying relay, and the round trip that was measured."""
    measured = []

    @contextlib.contextmanager
    def route(port: int) -> Iterator[int]:
        with slow_link(port, round_trip) as (near, seconds):
            measured.append(seconds)
            yield near

    with remote(rig, Link(route=route)) as far:
        yield far, measured[0]


def step(rig: Rig) -> Figures:
    """A step of 200 launches and a wait, encrypted, over round trips of 1 ms and 30 ms"""
    steps = 3 if is_trial(rig) else 100
    calls = Program("bench_calls", (program(rig.options.build, "bench/bench_calls"), "--steps", str(steps)))
    baseline, name = (rig.through(calls), "same-host gpumux") if rig.simulated else (rig.native(calls), "native")
    few, many = 2, 4 if is_trial(rig) else 22

    def seconds(words: Sequence[str], environment: Mapping[str, str]) -> float:
        return finished(words, environment, 3 * rig.options.limit).figures["step_us"] / 1e6

    for wanted in (1e-3, 30e-3):
        with delayed(rig, wanted) as (far, round_trip):
            yield Figure(f"a round trip of {wanted * 1e3:g} ms takes", round_trip * 1e3, "ms")
            first, second = (
                finished(far.command(*LOAD, "steps", count), far.environment | COUNTED, rig.options.limit)
                for count in (few, many)
            )
            yield judge.waits_in_a_step(first, second, many - few)
            rounds = [
                (seconds(far.command(*calls.words), far.environment), seconds(baseline.words, baseline.environment))
                for _ in range(1 if is_trial(rig) else 3)
            ]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            yield judge.step_time(ours, theirs, name, round_trip)


def torch_start(rig: Rig) -> Figures:
    """PyTorch's start to a first ResNet-50 result, three times on one server, encrypted, over 1 ms"""
    if rig.why_no_torch:
        yield skipped("start to first result", rig.why_no_torch)
        return
    script = rig.options.python, Path(__file__).with_name("workloads.py"), "resnet50_infer_b1", "--first-only"
    runs = []
    with delayed(rig, 1e-3) as (far, round_trip):
        yield Figure("a round trip takes", round_trip * 1e3, "ms")
        for name, variables in (("first run", {}), ("second run", {}), ("no look-ahead", without("look-ahead"))):
            runs.append(finished(far.command(*script), far.environment | COUNTED | variables, 8 * rig.options.limit))
            yield from judge.start(name, runs[-1])
    yield from judge.second_start(*runs)


def copier(rig: Rig, far: Remote, data: str, memory: str, size: int) -> Command:
    words = far.command(*LOAD, "copy", data, memory, size)
    return Command(f"the copy of {data} data", words, far.environment, rig.options.limit)


def copy_rates(client: Client, seconds: float) -> Rates:
    client.ask(str(seconds), 2 * seconds)
    reply = client.reply()
    return {way: reply[way][0] for way in WAYS}


def medians(rounds: Sequence[Rates]) -> Rates:
    return {way: statistics.median(each[way] for each in rounds) for way in WAYS}


def bare_tcp(rig: Rig, link: Link, bits: float) -> Figure:
    rate = bare_rate(link, size_for(rig, bits), rig.options.limit)
    return Figure(f"bare TCP over {bits / 1e6:g} Mbit/s", 100 * rate * 8 / bits, "%", detail=f"shaped by {link.name}")


def curve_gigabit(rig: Rig) -> Figures:
    """Encrypted copies of random data over 1 Gbit/s"""
    with limited(GIGABIT) as link, remote(rig, link) as far:
        yield bare_tcp(rig, link, GIGABIT)
        for memory in MEMORIES:
            with started(copier(rig, far, "random", memory, size_for(rig, GIGABIT))) as (client,):
                for way, rate in copy_rates(client, rig.seconds).items():
                    yield judge.part_of_link(f"{memory}, {way}", rate, GIGABIT)


def curve_loopback(rig: Rig) -> Figures:
    """Encrypted copies of random data on loopback, against bare ZeroMQ with CURVE"""
    yardstick = [program(rig.options.build, "bench/bench_zeromq"), "--curve", *quick(rig)]
    with remote(rig, Link()) as far:
        for memory in MEMORIES:
            bare, rounds = [], []
            with started(copier(rig, far, "random", memory, size_for(rig, None))) as (client,):
                for _ in range(3):
                    bare.append(finished(yardstick, os.environ, 3 * rig.options.limit).figures["bulk_gbps"] * 1e9)
                    rounds.append(copy_rates(client, rig.seconds / 3))
            for way, rate in medians(rounds).items():
                yield judge.against_bare(f"{memory}, {way}", rate, statistics.median(bare))


@contextlib.contextmanager
def with_and_without_lz4(rig: Rig, link: Link, keyed: bool, data: str, size: int) -> Iterator[list[Client]]:
    """Each end decides for what it sends, so each client has a server with the same setting."""
    with contextlib.ExitStack() as stack:
        clients = []
        for variables in ({}, without("lz4")):
            far = stack.enter_context(remote(rig, link, keyed, variables))
            clients += stack.enter_context(started(copier(rig, far, data, "pageable", size)))
        yield clients


def lz4_zeros(rig: Rig) -> Figures:
    """Encrypted copies of 90% zeros over 100 Mbit/s, against GPUMUX_DISABLE=lz4"""
    size = size_for(rig, HUNDRED_MEGABITS)
    with limited(HUNDRED_MEGABITS) as link, with_and_without_lz4(rig, link, True, "sparse", size) as (on, off):
        yield bare_tcp(rig, link, HUNDRED_MEGABITS)
        packed, plain = (copy_rates(client, rig.seconds) for client in (on, off))
        for way in WAYS:
            yield judge.gain(way, packed[way], plain[way])
            yield judge.gain(f"  a client's first {size // MIB} MiB", on.first[way][0], off.first[way][0], least=None)


def lz4_random(rig: Rig) -> Figures:
    """Copies of random data, against GPUMUX_DISABLE=lz4"""

    def costs(name: str, link: Link, keyed: bool, size: int, count: int) -> Figures:
        with with_and_without_lz4(rig, link, keyed, "random", size) as clients:
            rounds = alternate(clients, count, lambda client: copy_rates(client, 0))  # One copy each way.
        for way in WAYS:
            yield judge.cost(f"{name}, {way}: slower by", [(on[way], off[way]) for on, off in rounds])

    for bits, count in ((HUNDRED_MEGABITS, 1), (GIGABIT, 3)):
        with limited(bits) as link:
            yield bare_tcp(rig, link, bits)
            yield from costs("  encrypted", link, True, size_for(rig, bits), count)
    pairs = math.ceil(LOOPBACK_PAIRS * rig.seconds)
    yield from costs("loopback, not encrypted", Link(), False, size_for(rig, GIGABIT), pairs)


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (step, torch_start, curve_gigabit, curve_loopback, lz4_zeros, lz4_random)
}
