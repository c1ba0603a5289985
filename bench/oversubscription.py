#!/usr/bin/env python3
"""Measures spill and swap, and judges each figure against its target. The pressure comes from --budget alone."""

import dataclasses
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import suite
from loads import Client, Reply, started
from processes import BenchError
from run import program
from sharing_figures import MIB, Figure, skipped
from sharing_rig import Kernels, Program, Rig

Figures = Iterator[Figure]

SWAP = "--oversubscribe swap"
GRANULE = 2 * MIB
GB = 1e9
REPEATS = 5


def device_of(rig: Rig) -> Any:
    return rig.server.status()["devices"][0]


def granules(size: float) -> int:
    return max(int(size) // GRANULE, 1) * GRANULE


def sweeper(rig: Rig, size: int, block: int = 1024 * MIB, *more: str) -> Program:
    return Program("bench_sweep", (program(rig.options.build, "bench/bench_sweep"), str(size), str(block), *more))


def ask(client: Client, line: str) -> Reply:
    client.ask(line)
    return client.reply()


def read_time(client: Client, size: int) -> float:
    return statistics.median(ask(client, f"read {size}")["seconds"][0] for _ in range(REPEATS))


def link(rig: Rig) -> dict[str, float] | None:
    """Native pinned copies, in GB/s."""
    if rig.simulated:
        return None
    with started(rig.native(sweeper(rig, 0))) as (probe,):
        return {name: values[0] for name, values in ask(probe, f"link {1024 * MIB}").items()}


def part_of_link(label: str, rate: float, rates: dict[str, float] | None, way: str) -> Figure:
    if rates is None:
        return skipped(label)
    return Figure(
        label, 100 * rate / GB / rates[way], "%", least=80, detail=f"{rate / GB:.1f} of {rates[way]:.1f} GB/s"
    )


def await_swap_space(rig: Rig) -> None:
    """Until no worker's has grown for a while."""
    before = None
    while before != (now := [client["swap_space"] for client in rig.server.status()["clients"]]):
        before = now
        time.sleep(0.5)


def span(clients: list[Client], passes: int, patience: float) -> float:
    for client in clients:
        client.ask(f"work {passes}", patience)
    replies = [client.reply() for client in clients]
    return max(each["ended"][0] for each in replies) - min(each["began"][0] for each in replies)


def batch(rig: Rig) -> Figures:
    """Three batch jobs, each 60% of the budget"""
    rig.serve(SWAP)
    size = granules(0.6 * device_of(rig)["budget"])
    job = rig.through(sweeper(rig, size), f"--memory {size + GRANULE}")
    with started(job) as clients:
        passes = max(1, round(rig.seconds * 3 / span(clients, 3, 0)))
        alone = span(clients, passes, rig.seconds)
    with started(job, job, job) as clients:
        await_swap_space(rig)
        before = device_of(rig)["swapped_in"]
        together = span(clients, passes, 10 * rig.seconds)
    detail = (
        f"{together:.1f} s against 3 x {alone:.1f} s; {(device_of(rig)['swapped_in'] - before) / GB:.0f} GB came in"
    )
    yield Figure("throughput, against one after another", 300 * alone / together, "%", least=90, detail=detail)


def exchange(rig: Rig) -> Figures:
    """A client of half the budget is swapped out for a larger one, and then asks for one result"""
    rates = link(rig)
    rig.serve(SWAP)
    size = granules(device_of(rig)["budget"] / 2)
    with started(rig.through(sweeper(rig, size), f"--memory {size + GRANULE}")) as (small,):
        # Two workers' overheads, the sweepers' own chunks, and nothing of the first client's.
        device = device_of(rig)
        rest = granules(device["budget"] - 2 * (device["promised"] - size - GRANULE) - 2 * GRANULE)
        with started(rig.through(sweeper(rig, rest), f"--memory {rest + GRANULE}")) as (large,):
            await_swap_space(rig)
            times, traffic, came = [], [], 0
            for _ in range(REPEATS):
                ask(large, "read 16")
                time.sleep(0.6)
                before = device_of(rig)
                times.append(ask(small, "read 16")["seconds"][0])
                after = device_of(rig)
                came, went = (after[way] - before[way] for way in ("swapped_in", "swapped_out"))
                traffic.append((came + went) / times[-1])
                time.sleep(0.6)
            for client in (small, large):
                ask(client, "work 1")
    yield Figure(f"first result, with {came / MIB:.0f} MiB to bring back", statistics.median(times), "s", most=0.4)
    yield part_of_link("traffic both ways, over that whole time", statistics.median(traffic), rates, "both_ways")


def calm(rig: Rig) -> Figures:
    """Swap enabled, with no pressure"""
    loads = Kernels("24 us kernels", 24, "--queue 512"), Kernels("5 us kernels, waiting", 5, "--wait-every 1")
    commands = []
    for options in (SWAP, ""):
        rig.serve_too(options)
        commands.append([rig.through(load) for load in loads])
    for load, both in zip(loads, zip(*commands, strict=True), strict=True):
        yield rig.cost(f"{load.name}: slower by", *both)


def spilled_of(rig: Rig) -> int:
    if not (spilled := int(device_of(rig)["spilled"])):
        raise BenchError("nothing has spilled")
    return spilled


def managed(rig: Rig) -> Figures:
    """A cudaMallocManaged program at 3 times its quota"""
    rates = link(rig)
    quota = granules(device_of(rig)["budget"] / 8)
    with started(rig.through(sweeper(rig, 3 * quota, quota, "managed"), f"--memory {quota} --spill unlimited")) as (
        job,
    ):
        ask(job, "work 2")
        rate = spilled_of(rig) / read_time(job, 3 * quota)
    yield part_of_link("the spilled part is read at", rate, rates, "up")


def preallocation(rig: Rig) -> Figures:
    """One block of 3 times the quota, of which the start is used"""
    quota = granules(device_of(rig)["budget"] / 8)
    times = []
    for terms in ("", f"--memory {quota} --spill unlimited"):
        with started(rig.through(sweeper(rig, 3 * quota, 3 * quota), terms)) as (job,):
            times.append(read_time(job, granules(0.8 * quota)))
    yield Figure("reading 80% of the quota, against no quota", times[1] / times[0], "x")


def with_spill(rig: Rig, name: str, factor: float) -> tuple[Reply, Reply, int]:
    """What the script says natively and with a quota that it needs `factor` times, and how much has spilled."""
    script = Program(name, (rig.options.python, str(Path(__file__).with_name("torch_spill.py")), name))
    with started(rig.native(script)) as (job,):
        native = job.first
    terms = f"--memory {granules(native['peak'][0] / factor)} --spill unlimited"
    with started(rig.through(script, terms)) as (job,):
        if job.first["results"] != native["results"]:
            raise BenchError(f"wrong result: {job.first['results']}, and natively {native['results']}")
        return native, job.first, spilled_of(rig)


def slowdown(native: Reply, ours: Reply) -> Figure:
    theirs, mine = native["seconds"][0], ours["seconds"][0]
    detail = f"{mine * 1e3:.1f} ms against {theirs * 1e3:.1f} ms; the results are the native ones"
    return Figure("a step, against native", mine / theirs, "x", detail=detail)


def torch_training(rig: Rig) -> Figures:
    """ResNet-50 training that needs 1.5 times its quota"""
    yield skipped("a step", rig.why_no_torch) if rig.why_no_torch else slowdown(*with_spill(rig, "training", 1.5)[:2])


def torch_inference(rig: Rig) -> Figures:
    """Decoding with a language model that needs 3 times its quota"""
    if rig.why_no_torch:
        yield skipped("a step", rig.why_no_torch)
        return
    rates = link(rig)
    native, ours, spilled = with_spill(rig, "decoding", 3)
    yield slowdown(native, ours)
    # What is allocated last is what spills.
    size, seconds = ours["last_half"]
    yield part_of_link("spilled layers are read at", size / seconds, rates, "up")
    whole = part_of_link("all that spilled, over a token's whole time", spilled / ours["seconds"][0], rates, "up")
    yield dataclasses.replace(whole, least=None)


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (batch, exchange, calm, managed, preallocation, torch_training, torch_inference)
}

if __name__ == "__main__":
    sys.exit(suite.main(__doc__, ROWS, seconds=10, budget="16GiB"))
