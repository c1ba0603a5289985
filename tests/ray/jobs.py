"""What the tests' tasks and actors do. They reach CUDA as a framework would: by loading its library."""

import ctypes
import json
import os
import time

import ray

import gpumux_ray

STEP = 2 << 20


class Gpu:
    def __init__(self):
        self._cuda = ctypes.CDLL("libcudart.so.13")

    def _must(self, function, *arguments):
        if status := getattr(self._cuda, function)(*arguments):
            raise RuntimeError(f"{function} gave {status}")

    def total(self):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._must("cudaMemGetInfo", ctypes.byref(free), ctypes.byref(total))
        return total.value

    def allocate(self, size):
        """Returns the status. What it gets, it writes and reads back."""
        start, byte = ctypes.c_void_p(), ctypes.c_ubyte()
        if status := self._cuda.cudaMalloc(ctypes.byref(start), ctypes.c_size_t(size)):
            return status
        last, one = ctypes.c_void_p(start.value + size - 1), ctypes.c_size_t(1)
        self._must("cudaMemset", last, 0xA5, one)
        self._must("cudaMemcpy", ctypes.byref(byte), last, one, 2)
        assert byte.value == 0xA5
        return 0

    def fill(self):
        """Allocates twice, for one step more in all than it sees."""
        total = self.total()
        # A pool zeroes what it hands out, which on the simulated device takes as much of the host's memory.
        first = STEP if os.environ.get("GPUMUX_POOL") else total
        statuses = [self.allocate(first), self.allocate(total - first + STEP)]
        return {"total": total, "held": first, "statuses": statuses, "pid": os.getpid()}


class Board:
    """A folder in which tasks say that they have started, and are told to finish."""

    def __init__(self, folder):
        self._folder = folder

    def hold(self, name):
        released = sorted(path.stem for path in self._folder.glob("*.released"))
        note = Gpu().fill() | {"released": released, "node": ray.get_runtime_context().get_node_id()}
        draft = self._folder / f"{name}.draft"
        draft.write_text(json.dumps(note))
        draft.rename(draft.with_suffix(".started"))
        while not any((self._folder / f"{each}.released").exists() for each in (name, "all")):
            time.sleep(0.1)
        return note

    def started(self):
        return {path.stem: json.loads(path.read_text()) for path in self._folder.glob("*.started")}

    def release(self, name):
        (self._folder / f"{name}.released").touch()


@gpumux_ray.remote("4GiB")
def hold(board, name):
    return board.hold(name)


@gpumux_ray.remote("2GiB")
def fill():
    return Gpu().fill()


@gpumux_ray.remote("3GiB")
class Keeper(Gpu):
    pass


def surroundings():
    return os.environ.get("GPUMUX_MEMORY"), os.environ.get("NOTE")


plain = ray.remote(num_cpus=0)(surroundings)


@ray.remote(num_cpus=0)
class Bystander:
    def look(self):
        return surroundings()


@gpumux_ray.remote("1GiB")
def delegate():
    """The plain ones run on a card's node, where an inherited quota would take effect."""
    here = {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
    copied = {**ray.get_runtime_context().runtime_env, "env_vars": {"NOTE": "own"}}
    bystander = Bystander.options(**here).remote()
    others = [plain.options(**here), plain.options(**here, runtime_env=copied), bystander.look]
    return Gpu().total(), *ray.get([each.remote() for each in (fill, *others)])


class Model:
    """For Serve."""

    def __init__(self):
        self._filled = Gpu().fill()

    def __call__(self, _request):
        return self._filled
