"""Drives load programs (bench_load and torch_load.py): starts them, runs them together, and reads what they counted."""

import bisect
import contextlib
import os
import re
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, TypeVar

from processes import BenchError, kill_group

Reply = dict[str, list[float]]
T = TypeVar("T")

# Of each run, these seconds at the start and at the end are not counted.
LEAD, TAIL = 0.3, 0.05


@dataclass(frozen=True)
class Command:
    name: str
    words: Sequence[str]
    environment: dict[str, str]
    limit: float  # The seconds that it may take to start, and by which any answer may be late.


def parse_reply(text: str) -> Reply:
    """Lines that are not a name and numbers are a library's chatter."""
    reply = {}
    for line in text.splitlines():
        with contextlib.suppress(ValueError):
            name, values = line.split(maxsplit=1)
            reply[name] = list(map(float, values.split()))
    return reply


class Client:
    """A running load program. Every wait for it has a deadline."""

    def __init__(self, command: Command, log: IO[bytes]) -> None:
        self.command = command
        self.first: Reply = {}
        self._log = log
        self.started = time.monotonic()
        self._deadline = self.started + command.limit
        self._process = subprocess.Popen(
            command.words,
            env=command.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            start_new_session=True,
        )

    def ask(self, line: str, seconds: float = 0) -> None:
        assert self._process.stdin
        self._deadline = time.monotonic() + seconds + self.command.limit
        # If it has ended, `reply` says why.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def reply(self) -> Reply:
        assert self._process.stdout
        output = b""
        while not re.search(rb"^ready\n", output, re.MULTILINE):
            if not select.select([self._process.stdout], [], [], max(0, self._deadline - time.monotonic()))[0]:
                raise self._failure(f"was stopped, {self.command.limit:g} s late")
            if not (more := os.read(self._process.stdout.fileno(), 1 << 20)):
                self.stop()
                raise self._failure(f"ended with status {self._process.returncode}")
            output += more
        return parse_reply(output.decode(errors="replace"))

    def dismiss(self) -> None:
        assert self._process.stdin
        if not self._process.stdin.closed:
            self._process.stdin.close()
            self._deadline = time.monotonic() + 3

    def stop(self) -> None:
        assert self._process.stdout
        self.dismiss()
        try:
            self._process.wait(max(0, self._deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            kill_group(self._process)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
        self._process.stdout.close()

    def _failure(self, ending: str) -> BenchError:
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").splitlines()[-3:]
        return BenchError("; ".join([f"{self.command.name} {ending}", *said]))


@contextlib.contextmanager
def started(*commands: Command) -> Iterator[list[Client]]:
    """The programs start side by side, and all are ready and idle when this yields."""
    clients: list[Client] = []
    with contextlib.ExitStack() as stack:
        try:
            for command in commands:
                clients.append(Client(command, stack.enter_context(tempfile.TemporaryFile("a+b"))))
                stack.callback(clients[-1].stop)
            for client in clients:
                client.first = client.reply()
            yield clients
        finally:
            for client in clients:
                client.dismiss()


def count_at(reply: Reply, moment: float) -> float:
    """Work that spans the moment counts in proportion, or long steps would make the count coarse."""
    times, counts = reply["times"], reply["counts"]
    after = min(bisect.bisect_right(times, moment), len(times) - 1)
    part = (moment - times[after - 1]) / (times[after] - times[after - 1])
    return counts[after - 1] + part * (counts[after] - counts[after - 1])


@dataclass(frozen=True)
class Window:
    """A time throughout which all of some clients were running."""

    start: float
    end: float
    replies: list[Reply]

    @staticmethod
    def common_to(replies: list[Reply], seconds: float, lead: float = LEAD) -> "Window":
        """Each client ran for lead + seconds + TAIL, and then finished what it had queued."""
        starts = [reply["times"][0] for reply in replies]
        if (spread := max(starts) - min(starts)) > seconds / 2:
            raise BenchError(f"the clients started {spread:.2f} s apart; the machine is too busy for so few --seconds")
        return Window(max(starts) + lead, min(starts) + lead + seconds, replies)

    def rates(self) -> list[float]:
        """Each client's kernels or steps a second."""
        return [
            (count_at(each, self.end) - count_at(each, self.start)) / (self.end - self.start) for each in self.replies
        ]

    def requests(self, client: int) -> list[float]:
        """The seconds taken by each request that was made in the window, however late it ended."""
        requests = zip(self.replies[client]["request_starts"], self.replies[client]["request_seconds"], strict=True)
        return [seconds for start, seconds in requests if self.start <= start < self.end]


def run_together(clients: Sequence[Client], seconds: float, lead: float = LEAD) -> Window:
    whole = lead + seconds + TAIL
    for client in clients:
        client.ask(str(whole), whole)
    return Window.common_to([client.reply() for client in clients], seconds, lead)


def alternate(clients: Sequence[Client], count: int, measure: Callable[[Client], T]) -> list[tuple[T, T]]:
    """Pairs of figures from two clients, which take turns at going first."""
    first, second = clients
    pairs = []
    for index in range(count):
        figures = {client: measure(client) for client in ((second, first) if index % 2 else (first, second))}
        pairs.append((figures[first], figures[second]))
    return pairs
