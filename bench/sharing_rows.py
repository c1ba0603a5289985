"""The rows of the sharing benchmark. Each yields its figures as it gets them; its docstring is its heading."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

from loads import Command, started
from processes import BenchError
from report import number
from sharing_figures import MIB, Figure, ledger_error, p99, part_of, skipped, totals
from sharing_rig import Kernels, Load, Rig, Script

Figures = Iterator[Figure]

SHARES = 30, 70
TINY = Kernels("24 us kernels", 24, "--queue 512")
LONG = Kernels("1 ms kernels", 1000, "--queue 16")
TINY_WAITING = Kernels("24 us kernels, waiting for each", 24, "--wait-every 1")
LONG_WAITING = Kernels("1 ms kernels, waiting for each", 1000, "--wait-every 1")
TINY_GRAPHS = Kernels("graphs of 50 kernels of 24 us", 24, "--launch graph --graph-size 50 --queue 12")
LONG_GRAPHS = Kernels("graphs of 4 kernels of 1 ms", 1000, "--launch graph --graph-size 4 --queue 4")
ONE_BLOCK = Kernels("one-block kernels of 100 us", 100, "--queue 64", blocks=1)
POOL = "--pool bench"
# The server measures what the driver holds only from time to time.
LEDGER_SECONDS = 3
# In units of --seconds. A split is counted over many rounds of turns, and one of the scheduler's trials without them.
SPLIT_LENGTH = 2


def with_shares(rig: Rig, *loads: Load) -> list[Command]:
    return [rig.through(load, f"--share {share}") for load, share in zip(loads, SHARES, strict=True)]


def split(loads: list[Load], rates: list[float], alone: list[float]) -> Figures:
    for load, share, rate, whole in zip(loads, SHARES, rates, alone, strict=True):
        yield part_of(f"share {share}: {load.name}", rate, whole, share, 2)


def split_both_ways(rig: Rig, *pair: Load) -> Figures:
    native = rig.native_rates(*pair)
    for order in (1, -1):
        loads = list(pair[::order])
        alone = [rig.alone(load) for load in loads]
        rates = rig.rates(*with_shares(rig, *loads), length=SPLIT_LENGTH)
        yield from split(loads, rates, alone)
        yield from totals(rates, alone, native and native[::order])


def shares(rig: Rig) -> Figures:
    """Shares of 30 and 70, with queues that never run dry"""
    return split_both_ways(rig, TINY, LONG)


def shares_waiting(rig: Rig) -> Figures:
    """Shares of 30 and 70, with a wait after each launch"""
    return split_both_ways(rig, TINY_WAITING, LONG_WAITING)


def shares_graphs(rig: Rig) -> Figures:
    """Shares of 30 and 70, with graphs"""
    return split_both_ways(rig, TINY_GRAPHS, LONG_GRAPHS)


def shares_fallbacks(rig: Rig) -> Figures:
    """Shares of 30 and 70, on a server that does without what a Jetson may lack"""
    rig.serve(GPUMUX_FALLBACKS="all")
    return split_both_ways(rig, TINY, LONG)


def cap(rig: Rig) -> Figures:
    """A cap of 30%, alone"""
    for load in (TINY, LONG, TINY_WAITING, LONG_GRAPHS):
        yield part_of(load.name, rig.rates(rig.through(load, "--limit 30%"))[0], rig.alone(load), 30, 2)


def twins(rig: Rig, load: Load, saturating: bool, length: float = 1) -> Figures:
    """Two copies of a load, with shares. One then stays to run alone, which saves a slow start."""
    with started(*with_shares(rig, load, load)) as clients:
        rates = rig.run(clients, SPLIT_LENGTH).rates()
        clients[0].stop()
        alone = rig.run(clients[1:], length).rates() * 2
    if saturating:
        yield from split([load, load], rates, alone)
    else:
        detail = f"{number(rates[0])} and {number(rates[1])} together"
        yield Figure(f"{load.name}, alone", alone[0], "/s", detail=detail)
    yield from totals(rates, alone, rig.native_rates(load, load, length=length))


def cpu_bound(rig: Rig) -> Figures:
    """Two CPU-bound clients, with shares of 30 and 70"""
    yield from twins(rig, Kernels("10 x 24 us, a wait, 500 us of CPU", 24, "--wait-every 10 --gap 500"), False)
    yield from twins(rig, Kernels("24 us, a wait, 100 us of CPU", 24, "--wait-every 1 --gap 100"), False)


def lone(rig: Rig) -> Figures:
    """A lone client with a share of 30"""
    loads = TINY, TINY_WAITING
    # Each has a server to itself, or it would not be alone.
    plain = [rig.through(load) for load in loads]
    rig.serve_too()
    # A wait costs more than natively whatever the options; run.py judges that.
    for load, off, least in zip(loads, plain, (0.97, None), strict=True):
        shared = rig.through(load, "--share 30")
        yield rig.cost(f"{load.name}: slower by", shared, off)
        native, label = rig.native_rates(load), "  against native"
        yield Figure(label, rig.rates(shared)[0] / native[0], "x", least) if native else skipped(label)


def partitions(rig: Rig) -> Figures:
    """SM partitions of 30% and 70%: speed together, against that with the other idle"""
    with started(*(rig.through(LONG, f"--sms {part}%") for part in SHARES)) as clients:
        apart = [rig.run([client]).rates()[0] for client in clients]
        together = rig.run(clients).rates()
    for part, client, rate, whole in zip(SHARES, clients, together, apart, strict=True):
        yield part_of(f"--sms {part}%, which sees {client.first['sms'][0]:.0f} SMs", rate, whole, 100, 5)


def pool(rig: Rig) -> Figures:
    """8 pooled clients with one-block kernels of 100 us"""
    rates = rig.rates(*[rig.through(ONE_BLOCK, POOL)] * 8)
    yield Figure("total", sum(rates), "/s", detail=f"each {number(min(rates))} to {number(max(rates))}")
    native, label = rig.native_rates(*[ONE_BLOCK] * 8), "against 8 native processes"
    yield Figure(label, sum(rates) / sum(native), "x", least=3) if native else skipped(label)


def ledger_total(rig: Rig) -> float:
    device = rig.server.status()["devices"][0]
    return float(device["used"] + device["overhead"])


def pool_memory(rig: Rig) -> Figures:
    """Device memory for each of 64 pooled clients, the pool's own included"""
    commands = [rig.through(ONE_BLOCK, POOL)] * 64
    rig.await_spare()
    with rig.memory_probe() as added, started(*commands):
        rig.await_spare()
        used, label = added(), "by the driver's figure"
    if used is not None and used <= 0:
        raise BenchError("the probe saw no memory taken; another program may have freed some meanwhile")
    yield skipped(label) if used is None else Figure(label, used / len(commands) / MIB, "MiB", most=32)


def latency(rig: Rig) -> Figures:
    """A high-priority request of ten 1 ms kernels, beside a low-priority batch of 1 ms kernels"""
    request = rig.through(Kernels("requests", 1000, "--wait-every 10 --pause 20000"), "--priority high")
    batch = rig.through(Kernels("the batch", 1000, "--queue 200"), "--priority low")
    tails = []
    for label, commands in (("alone", [request]), ("beside the batch", [request, batch])):
        with started(*commands) as clients:
            window = rig.run(clients, length=5)
        taken = window.requests(0)
        tails.append(p99(taken))
        detail = f"{len(taken)} requests, median {statistics.median(taken) * 1e3:.1f}, longest {max(taken) * 1e3:.1f}"
        yield Figure(f"p99 {label}", tails[-1] * 1e3, "ms", detail=detail)
    detail = f"the batch ran {number(window.rates()[1])} kernels a second"
    yield Figure("p99, against alone", tails[1] / tails[0], "x", most=1.3, detail=detail)


def start(rig: Rig) -> Figures:
    """From before a process is started to its first allocation: medians of 5"""
    commands = [rig.through(TINY), *([] if rig.simulated else [rig.native(TINY)])]
    taken: list[list[float]] = [[] for _ in commands]
    for _ in range(5):
        for command, times in zip(commands, taken, strict=True):
            time.sleep(0.5)  # The last process's context is being torn down.
            rig.await_spare()
            with started(command) as (client,):
                times.append((client.first["allocated_at"][0] - client.started) * 1e3)
    medians = [statistics.median(times) for times in taken]
    for name, median, times in zip(("through the server", "native"), medians, taken, strict=False):
        yield Figure(name, median, "ms", detail=f"{number(min(times))} to {number(max(times))}")
    label = "against native"
    yield skipped(label) if rig.simulated else Figure(label, medians[0] / medians[1], "x", most=0.25)


def ledger(rig: Rig) -> Figures:
    """The ledger minus the driver's figure, as clients join one by one"""
    loads: list[Load] = [
        Kernels("1 GiB of allocations", 24, "--allocate 1024"),
        Kernels("32 modules of 4 MiB", 24, "--modules 32"),
        Kernels("4 KiB of local memory a thread", 24, "--local 4096"),
        Script("resnet50_infer_b1"),  # Its convolutions are cuDNN's, and its last layer is cuBLAS's.
    ]
    # The probe comes before the server, since the ledger counts the spare worker too.
    with rig.memory_probe() as added:

        def compare(label: str) -> Figure:
            time.sleep(LEDGER_SECONDS)
            return ledger_error(label, ledger_total(rig), added())

        with contextlib.ExitStack() as clients:
            for load in loads:
                if isinstance(load, Script) and rig.why_no_torch:
                    yield skipped(load.name, rig.why_no_torch)
                else:
                    clients.enter_context(started(rig.through(load)))
                    yield compare(load.name)
        yield compare("after all have left")


def scripts(rig: Rig, name: str, saturating: bool) -> Figures:
    if rig.why_no_torch:
        return iter([skipped(name, rig.why_no_torch)])
    return twins(rig, Script(name), saturating, length=2)


def torch_matmul(rig: Rig) -> Figures:
    """Two PyTorch scripts that multiply matrices, with shares of 30 and 70"""
    return scripts(rig, "matmul_gpu_bound", saturating=True)


def torch_training(rig: Rig) -> Figures:
    """Two PyTorch scripts that train ResNet-50, with shares of 30 and 70"""
    return scripts(rig, "resnet50_train_b64", saturating=True)


def torch_cpu_bound(rig: Rig) -> Figures:
    """Two CPU-bound PyTorch scripts, with shares of 30 and 70"""
    return scripts(rig, "resnet50_infer_b1", saturating=False)


ROWS: dict[str, Callable[[Rig], Figures]] = {
    row.__name__.replace("_", "-"): row
    for row in (
        shares,
        shares_waiting,
        shares_graphs,
        shares_fallbacks,
        cap,
        cpu_bound,
        lone,
        partitions,
        pool,
        pool_memory,
        latency,
        start,
        ledger,
        torch_matmul,
        torch_training,
        torch_cpu_bound,
    )
}
