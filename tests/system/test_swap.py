"""Clients that together exceed the budget, under swap and on the managed backend."""

import os
import random
import signal
import time

import pytest
from lodgers import NOT_SUPPORTED, SMALL, Lodger, await_empty
from rig import DEVICE, ON_GPU, OUT_OF_MEMORY, MiB, Server, eventually, only_simulated, run

ROOM = 100 * MiB
QUOTA = ("--memory", "64MiB")
# On a GPU, a worker's context comes out of the budget too.
OVERHEAD = 1024 * MiB if ON_GPU else 0
ILLEGAL_ADDRESS = 700
BACKENDS = {
    "swap": {},
    "managed": {"mode": "managed", "card": "1GiB"},
    "hmm": {"mode": "managed", "card": "1GiB", "GPUMUX_SIM_HMM": "1"},
}
backends = pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=[only_simulated] * (name != "swap")) for name in BACKENDS]
)


@pytest.fixture
def crowded(own_server):
    """A server with ROOM for that many workers. A simulated card has hardly more."""

    def start(workers, *options, mode="swap", card=ROOM + 4 * MiB, **variables):
        return own_server(
            devices=[DEVICE if ON_GPU else f"sim:{card}"],
            budget=str(ROOM + workers * OVERHEAD),
            options=["--oversubscribe", mode, *options],
            config=f'[server]\noverhead = "{OVERHEAD}"\n' if ON_GPU else None,
            **variables,
        )

    return start


@pytest.fixture
def lodger(cleanup):
    return lambda server, *options, **how: cleanup(Lodger(server, *options, **how))


def in_company(server, lodger, count, *options):
    """All are admitted before any allocates, so that the room is the same throughout."""
    clients = [lodger(server, *options) for _ in range(count)]
    for client in clients:
        client.must("memory")
    return clients


@backends
def test_three_jobs_of_60_percent_all_get_on_with_right_results(backend, crowded, lodger):
    server = crowded(3, **BACKENDS[backend])
    clients = [client.take(30, 20, 8) for client in in_company(server, lodger, 3, *QUOTA)]
    for client in clients:
        client.tell("work", 2000)
    assert all(int(client.answer()[0]) >= 1 for client in clients)
    assert all(client.is_right() for client in clients)
    device = server.device()
    assert device["resident"] <= ROOM and device["resident"] + device["swapped"] == 180 * MiB
    assert min(device["swapped_in"], device["swapped_out"], device["swap_in_rate"], device["swap_out_rate"]) > 0
    for client in clients:
        client.close()
    await_empty(server)
    assert "less free memory" not in server.stderr


def test_only_what_is_needed_leaves_and_the_longest_idle_first(transport, crowded, lodger):
    server = crowded(3)
    older, newer, third = (lodger(server, *QUOTA, through=transport) for _ in range(3))
    for client in (older, newer, third):
        client.must("memory")
    older.take(38)
    newer.take(38)
    time.sleep(0.6)
    third.take(38)
    assert 20 * MiB <= older.has("swapped") <= 24 * MiB
    assert (newer.has("swapped_out"), third.has("swapped")) == (0, 0)
    third.close()
    older.comes_to_have("swapped", 0)
    newer.close()
    eventually(lambda: server.report()["host"]["used"] == 0, "the swap space is freed")
    assert older.is_right()


@only_simulated
def test_more_leaves_when_the_card_has_less_than_the_ledger_thinks(crowded, lodger):
    """The ledger overlooks the few bytes of each client's module."""
    server = crowded(2, card=ROOM)
    clients = [client.take(60) for client in in_company(server, lodger, 2, *QUOTA)]
    assert all(client.is_right() for client in clients)
    server.says("less free memory")


def test_clients_that_fit_together_are_never_moved(crowded, lodger):
    server = crowded(2)
    clients = [client.take(46) for client in in_company(server, lodger, 2, "--memory", "50MiB")]
    for client in clients:
        client.tell("work", 500)
    assert all(client.answer() and client.is_right() for client in clients)
    assert (server.device()["swapped_out"], server.report()["host"]["used"]) == (0, 0)


def test_swap_space_is_pinned_ahead_and_freeing_brings_nothing_back(crowded, lodger):
    server = crowded(2)
    first, second = in_company(server, lodger, 2, "--memory", "100MiB")
    first.take(90)
    first.comes_to_have("swap_space", 90 * MiB + SMALL)
    second.take(98)
    first.must("memory")
    first.must("drop", 0)
    assert (first.has("swapped_in"), second.has("swapped_out")) == (0, 0)


def test_memory_that_cannot_move_is_counted_and_leaves_the_others_room(crowded, lodger):
    server = crowded(2)
    first, second = in_company(server, lodger, 2, *QUOTA)
    first.take(62)
    second.take(30, 20)
    second.must("export")
    second.take(8, kind="take-array")
    assert second.has("immovable") == 28 * MiB
    assert second.status("take-physical", 2 * MiB) == 0
    second.must("drop", 0)
    assert second.status("take-physical", 10 * MiB) == OUT_OF_MEMORY
    assert first.is_right() and second.is_right()


def test_what_cannot_move_waits_until_there_is_room(crowded, lodger):
    server = crowded(2)
    first, second = in_company(server, lodger, 2, *QUOTA)
    first.take(62)
    second.take(30)
    first.tell("work", 1500)
    second.take(24, kind="take-physical")
    assert first.answer() and first.is_right() and second.is_right()


def test_a_client_that_cannot_drain_is_skipped_until_it_has(crowded, lodger):
    server = crowded(2)
    first, second = in_company(server, lodger, 2, *QUOTA)
    first.take(60)
    first.begin("depend", 700)
    second.take(60)
    first.answer()
    assert first.is_right() and second.is_right()


def test_a_stopped_or_faulted_client_keeps_nobody_out(crowded, lodger):
    server = crowded(3)
    stopped, faulted, third = in_company(server, lodger, 3, "--memory", "100MiB")
    stopped.take(40).tell("work", 1000)
    faulted.take(40)
    assert faulted.status("fault") == ILLEGAL_ADDRESS
    stopped.signal(signal.SIGSTOP)
    assert third.take(96).is_right()
    assert faulted.status("check") == ILLEGAL_ADDRESS
    stopped.signal(signal.SIGCONT)
    assert stopped.answer() and stopped.is_right()


@only_simulated
def test_the_host_budget_refuses_the_one_that_would_exceed_it(crowded, lodger):
    server = crowded(3, "--host-budget", "64MiB")
    first, second = (client.take(60) for client in in_company(server, lodger, 2, *QUOTA))
    third = lodger(server, *QUOTA)
    assert third.status("memory") == OUT_OF_MEMORY
    assert "host budget" in third.stderr
    drifter = lodger(server, "--share", "100")
    assert drifter.status("take", 30 * MiB) == OUT_OF_MEMORY
    assert first.is_right() and second.is_right()
    assert server.report()["host"]["used"] <= 64 * MiB


@only_simulated
def test_swap_space_that_cannot_be_pinned_is_only_slower(crowded, lodger):
    server = crowded(2, GPUMUX_SIM_HOST_BYTES="80MiB")
    clients = [client.take(96) for client in in_company(server, lodger, 2, "--memory", "100MiB")]
    assert all(client.is_right() for client in clients)
    server.says("cannot be pinned")


@only_simulated
def test_a_client_with_nowhere_to_go_works_on_until_the_host_has_memory(crowded, lodger, tmp_path):
    """The server sees a /proc/meminfo of the test's own."""
    unshare = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    if run([*unshare, "true"]).returncode != 0:
        pytest.skip("no mount namespaces")
    meminfo = tmp_path / "meminfo"
    meminfo.write_text("MemAvailable: 0 kB\n")
    server = crowded(2, prefix=[*unshare, "sh", "-c", 'mount --bind "$0" /proc/meminfo && exec "$@"', meminfo])
    first, second = in_company(server, lodger, 2, *QUOTA)
    first.take(60)
    second.tell("take", 60 * MiB)
    server.says("swap space cannot grow")
    assert first.is_right()
    assert (second.has_answered(), first.has("swapped_out")) == (False, 0)
    meminfo.write_text(f"MemAvailable: {1 << 30} kB\n")
    second.answer()
    assert first.is_right() and second.is_right()
    assert first.has("swapped_out") > 0


@only_simulated
def test_managed_memory_stays_within_the_card_unless_told(crowded, lodger):
    server = crowded(2, mode="managed", card=ROOM)
    first = lodger(server, *QUOTA).take(60)
    second = lodger(server, *QUOTA)
    assert second.status("memory") == OUT_OF_MEMORY
    assert "--managed-beyond-card" in second.stderr
    assert first.status("export") == NOT_SUPPORTED
    server = crowded(2, "--managed-beyond-card", mode="managed")
    clients = [client.take(30).take(30, kind="take-managed") for client in in_company(server, lodger, 2, *QUOTA)]
    assert all(client.is_right() for client in clients)


@only_simulated
@pytest.mark.parametrize("mode", ["swap", "managed"])
def test_an_integrated_device_refuses_it(mode):
    with Server(options=["--oversubscribe", mode], GPUMUX_SIM_INTEGRATED="1") as server:
        assert server.finish() == 1
        server.says("gains nothing")


@backends
def test_nothing_is_lost_among_many_clients_and_kills(backend, crowded, lodger):
    """Seeded. Each client checks every byte that it frees, and all that it has at the end."""
    dice = random.Random(backend)
    server = crowded(5, **BACKENDS[backend])
    kinds = [QUOTA, ("--memory", "24MiB", "--spill", "32MiB"), (*QUOTA, "--pool", "churn"), (*QUOTA, "--share", "30")]
    if backend != "swap":
        kinds[2] = ("--memory", "16MiB", "--pool", "churn")

    def start(options, through="unix"):
        client = lodger(server, *options, through=through)
        client.must("memory")
        client.must("seed", dice.randrange(1 << 30))
        return client

    survivors = [start(options, dice.choice(["unix", "tcp"])) for options in kinds]
    for options in kinds if backend == "swap" else kinds[:2] * 2:
        doomed = start(options)
        # There is pressure only while five workers have their contexts.
        workers = {row["worker_pid"] for row in server.report()["clients"]}
        bystanders = [start(QUOTA) for _ in range(5 - len(workers))]
        moved = server.device()["swapped_out"]
        doomed.tell("churn", 1 << 20)
        for client in survivors:
            client.tell("churn", 30)
        deadline = time.monotonic() + 1.5
        while server.device()["swapped_out"] == moved and time.monotonic() < deadline:
            pass
        time.sleep(dice.random() / 2)
        for client in (doomed, *bystanders):
            client.close()
        for client in survivors:
            client.answer()
        eventually(lambda: len(server.report()["clients"]) == len(survivors), "the killed are gone")
    assert all(client.is_right() for client in survivors)
    report = server.report()
    assert report["devices"][0]["swapped_out"] > 0
    assert report["devices"][0]["used"] == sum(row["used"] for row in report["clients"])
    for client in survivors:
        client.close()
    await_empty(server)
