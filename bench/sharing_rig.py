"""What the rows of a benchmark run on: a private server, and loads that run natively or through it."""

import argparse
import contextlib
import functools
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from loads import LEAD, Client, Command, Window, alternate, run_together, started
from processes import BenchError, Server, serve
from report import number
from run import program
from sharing_figures import NEEDS_GPU, Figure, paired_cost

# The scheduler takes half a second to learn whether clients gain by taking turns.
SETTLING = 0.7
# Where threads happen to run changes a rate by several percent, so a small difference takes many runs.
PAIRS, PAIR_SECONDS = 40, 0.05


@dataclass(frozen=True)
class Kernels:
    """A load of bench_load's. Without `blocks`, its kernels fill the GPU."""

    name: str
    microseconds: int
    options: str = ""
    blocks: int | None = None


@dataclass(frozen=True)
class Script:
    """A load of workloads.py."""

    name: str


@dataclass(frozen=True)
class Program:
    """Any other program that answers as they do."""

    name: str
    words: tuple[str, ...]


Load = Kernels | Script | Program


class Rig:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.seconds: float = options.seconds
        self.simulated: bool = options.device == "sim"
        self.device: str = "sim:16GiB" if self.simulated else options.device
        self._gpumux = program(options.build, "bin/gpumux")
        self._program = program(options.build, "bench/bench_load")
        self._stack = contextlib.ExitStack()
        self._server: Server | None = None
        self._work: dict[tuple[int, int | None], list[str]] = {}
        self._settings = ""
        self._alone: dict[tuple[Load, str], float] = {}

    @contextlib.contextmanager
    def row(self) -> Iterator[None]:
        """Each row has a server of its own, so that one that breaks it spoils no other."""
        with self._stack:
            try:
                yield
            except BenchError as error:
                if self._server:
                    raise self._server.with_log(error) from error
                raise
            finally:
                self._server = None

    @property
    def server(self) -> Server:
        """It starts when a row first needs it."""
        return self._server or self.serve()

    def serve(self, options: str = "", **variables: str) -> Server:
        """Ends the row's server, and starts one with these options of `gpumux serve`."""
        self._stack.close()
        return self.serve_too(options, **variables)

    def serve_too(self, options: str = "", **variables: str) -> Server:
        """The same, but the last server runs on for the clients that it has."""
        server = serve(self._gpumux, self.device, self.options.budget, options.split(), variables=variables)
        self._server = self._stack.enter_context(server)
        self._settings = f"{options} {variables}"
        return self._server

    @functools.cached_property
    def why_no_torch(self) -> str | None:
        if self.simulated:
            return NEEDS_GPU
        check = (
            "from importlib.util import find_spec as f; assert all(map(f, ['torch', 'torchvision', 'transformers']))"
        )
        if subprocess.run([self.options.python, "-c", check], capture_output=True, timeout=30).returncode == 0:
            return None
        return f"skipped: {self.options.python} lacks torch, torchvision or transformers; --python names another"

    def native(self, load: Load) -> Command:
        return self._command(f"{load.name} (native)", load, self._words(load), self._native_environment())

    def through(self, load: Load, terms: str = "") -> Command:
        """`terms` are options of `gpumux run`."""
        words = self._words(load)
        run = [self._gpumux, "run", "--server", self.server.unix, *terms.split(), "--"]
        # The server has applied this already, and shows its clients one device.
        environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        return self._command(f"{load.name} ({terms or 'no options'})", load, [*run, *words], environment)

    def await_spare(self) -> None:
        """A worker that is starting uses the GPU and the driver's locks. A server without spares is still measured."""
        deadline = time.monotonic() + 1.5
        while self._server and self._server.status()["devices"][0].get("spares") == 0 and time.monotonic() < deadline:
            time.sleep(0.05)

    def run(self, clients: Sequence[Client], length: float = 1) -> Window:
        """`length` is in units of --seconds."""
        self.await_spare()
        return run_together(clients, length * self.seconds, SETTLING if len(clients) > 1 else LEAD)

    def rates(self, *commands: Command, length: float = 1) -> list[float]:
        with started(*commands) as clients:
            return self.run(clients, length).rates()

    def cost(self, label: str, on: Command, off: Command) -> Figure:
        """What a feature costs that should cost nothing. That is allowed 1%."""

        def rate_of(client: Client) -> float:
            return run_together([client], PAIR_SECONDS, lead=0.02).rates()[0]

        with started(on, off) as clients:
            self.await_spare()
            pairs = alternate(clients, PAIRS if self.seconds >= 1 else 2, rate_of)
        return paired_cost(label, pairs, 1, lambda rate: f"{number(rate)} a second")

    def native_rates(self, *loads: Load, length: float = 1) -> list[float] | None:
        return None if self.simulated else self.rates(*map(self.native, loads), length=length)

    def alone(self, load: Load) -> float:
        """Its rate as the server's only client, with no options."""
        command = self.through(load)
        if (key := (load, self._settings)) not in self._alone:
            self._alone[key] = self.rates(command)[0]
        return self._alone[key]

    @contextlib.contextmanager
    def memory_probe(self) -> Iterator[Callable[[], float | None]]:
        """Yields a function for how many more bytes of the card are in use than now, as a native process sees it."""
        if self.simulated:
            yield lambda: None
            return
        with started(self.native(Kernels("the memory probe", 24))) as (probe,):

            def used() -> float:
                probe.ask("memory")
                return probe.reply()["used_bytes"][0]

            before = _steady(used)
            yield lambda: _steady(used) - before

    def _command(self, name: str, load: Load, words: list[str], environment: dict[str, str]) -> Command:
        return Command(name, words, environment, self.options.limit * (1 if isinstance(load, Kernels) else 4))

    def _native_environment(self) -> dict[str, str]:
        """--device counts among the cards that are visible, as it does for the server."""
        index = int(self.options.device)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        chosen = str(index) if visible is None else "".join(visible.split(",")[index : index + 1])
        return {**os.environ, "CUDA_VISIBLE_DEVICES": chosen}

    def _words(self, load: Load) -> list[str]:
        if isinstance(load, Program):
            return list(load.words)
        if isinstance(load, Script):
            return [self.options.python, str(Path(__file__).with_name("torch_load.py")), load.name]
        return [self._program, *self._calibrated(load), *load.options.split()]

    def _calibrated(self, load: Kernels) -> list[str]:
        """The options that fix a kernel's work. It is found once, natively, while no load is running."""
        length = ["--microseconds", str(load.microseconds)]
        if self.simulated:
            return ["--sleep", *length]
        key = load.microseconds, load.blocks
        if key not in self._work:
            words = [self._program, *length, *(["--blocks", str(load.blocks)] if load.blocks else [])]
            with started(self._command("calibration", load, words, self._native_environment())) as (trial,):
                rounds, blocks, took = (trial.first[name][0] for name in ("rounds", "blocks", "kernel_us"))
            print(f"  (a kernel of {blocks:.0f} block(s) and {rounds:.0f} rounds takes {took:.1f} us)", flush=True)
            self._work[key] = ["--rounds", f"{rounds:.0f}", "--blocks", f"{blocks:.0f}"]
        return self._work[key]


def _steady(read: Callable[[], float]) -> float:
    """The driver takes a moment to free the memory of a process that has ended."""
    last = read()
    for _ in range(10):
        time.sleep(0.3)
        before, last = last, read()
        if last == before:
            return last
    raise BenchError("the card's memory in use keeps changing; another program may be using it")
