"""Clients that share a worker."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from cases import command_for, tags
from rig import (
    INVALID_VALUE,
    MARK,
    ON_GPU,
    UNAVAILABLE,
    UNKNOWN,
    GiB,
    MiB,
    eventually,
    only_simulated,
    process_fields,
)

POOL = ("--pool", "shared")
ILLEGAL_ADDRESS = 700
# Each ends its pool.
FAULTING = {
    "assert_arrives_with_the_wait": 710,
    "fault_ends_a_blocking_copy": ILLEGAL_ADDRESS,
    "fault_ends_a_poll": ILLEGAL_ADDRESS,
    "illegal_access_is_sticky": ILLEGAL_ADDRESS,
    "misaligned_access_is_sticky": 716,
}
# A pool's limits only rise.
LOWERING_LIMITS = ["device_settings", "reset_restores_limits"]
POLLING = [
    "streams_wait_for_values",
    "kernel_sees_what_the_cpu_wrote_before_a_wait",
    "replay_waits_for_a_value_from_the_cpu",
]
AT_A_TIME = 3


@pytest.fixture
def server(own_server):
    return own_server()


@pytest.fixture
def keeper(request, server, admitted):
    """A member that keeps the pool alive, with data that must survive."""
    # Each transport's clients are a tenant, with pools of its own.
    transport = request.getfixturevalue("transport") if "transport" in request.fixturenames else "unix"
    client = admitted(server.addresses[transport], *POOL)
    client.must("allocate", 8 * MiB)
    yield client
    assert server.popen.poll() is None


def driver_used(server):
    """The server has no figure until it has first asked."""
    return eventually(lambda: server.device()["driver_used"], "the driver's figure is known")


def check_only_the_keeper_is_left(server, keeper):
    keeper.must("verify")
    eventually(lambda: [row["pid"] for row in server.report()["clients"]] == [keeper.pid], "the others are gone")
    eventually(lambda: server.used() == server.client(keeper)["used"], "their memory is credited")
    report = server.report()
    assert (report["host"]["used"], report["counters"]["lost_workers"]) == (0, 0)
    # Other programs' memory is in a real card's figure.
    if not ON_GPU:
        # The keeper's own variables are in the driver's figure.
        eventually(lambda: driver_used(server) < server.used() + MiB, "the driver has their memory back")


def test_conformance_cases_side_by_side(server, address, transport, keeper, references):
    def attempt(case):
        try:
            references.run_and_check(case, command_for("shared", address, case, GPUMUX_POOL=POOL[1]))
        except pytest.fail.Exception as failure:
            return f"{case}: {failure}\n"
        return ""

    # Each case takes one transport, which follows from its name.
    usable = [case for case in tags() if case not in {*FAULTING, *LOWERING_LIMITS} and "heavy" not in tags()[case]]
    # Another member's module load would wait for work that polls, and hold up the call that ends it.
    alone = [case for case in usable if case in POLLING or "shared-host-memory" in tags()[case]]
    cases = [case for case in usable if case not in alone and sum(case.encode()) % 2 == (transport == "tcp")]
    with ThreadPoolExecutor(AT_A_TIME) as threads:
        failures = "".join(threads.map(attempt, cases))
    if transport == "unix":
        failures += "".join(map(attempt, alone))
    if failures:
        pytest.fail(failures, pytrace=False)
    check_only_the_keeper_is_left(server, keeper)


@pytest.mark.parametrize(("case", "status"), FAULTING.items())
def test_case_that_faults_ends_its_pool(case, status, server, keeper, references):
    references.run_and_check(case, command_for("shared", server.addresses["unix"], case, GPUMUX_POOL=POOL[1]))
    eventually(lambda: not server.report()["clients"], "the pool has ended")
    keeper.refused(status, "pool")


def test_fault_tells_every_member_and_the_next_client_gets_a_new_pool(server, address, keeper, admitted):
    culprit, waiting = admitted(address, *POOL), admitted(address, *POOL)
    elsewhere = admitted(address, "--pool", "another")
    worker = server.client(keeper)["worker_pid"]
    culprit.must("load-kernels")
    waiting.begin("kernel", 8000)
    assert culprit.status("fault") == ILLEGAL_ADDRESS
    assert int(waiting.line()) == ILLEGAL_ADDRESS
    # The culprit is still there, and the keeper has made no call since.
    newcomer = admitted(address, *POOL)
    assert server.client(newcomer)["worker_pid"] != worker
    for member in (keeper, waiting):
        member.refused(ILLEGAL_ADDRESS, "ILLEGAL_ADDRESS")
    assert "pool" in keeper.stderr
    elsewhere.must("verify")


def test_dead_worker_is_a_lasting_error_for_every_member(server, address, keeper, admitted):
    member = admitted(address, *POOL)
    member.begin("copy", 8000)
    os.kill(server.client(member)["worker_pid"], signal.SIGKILL)
    assert int(member.line()) == UNKNOWN
    server.await_idle()
    for each in (member, keeper):
        each.refused(UNKNOWN, r"worker.*SIGKILL")
    assert server.used() == 0
    admitted(address, *POOL)


@pytest.mark.parametrize("ending", ["killed", "exits"])
@pytest.mark.parametrize(("phase", "milliseconds"), [("sleep", 300), ("capture", 0), ("host-node", 60_000)])
def test_member_that_ends_at_work_harms_nobody(phase, milliseconds, ending, server, address, keeper, admitted):
    """It holds every kind of memory."""
    victim = admitted(address, *POOL)
    routes = [
        "plain",
        "async",
        "pool",
        "physical",
        "array",
        "mipmap",
        "graph",
        "global",
        "pinned",
        "registered",
        "lend",
    ]
    for route in routes if ON_GPU else [*routes, "managed"]:
        victim.must(route, 4 * MiB)
    victim.must(phase, milliseconds)
    if ending == "killed":
        victim.signal(signal.SIGKILL)
    assert victim.finish(20) == (-signal.SIGKILL if ending == "killed" else 0)
    admitted(address, *POOL).finish()
    check_only_the_keeper_is_left(server, keeper)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_member_that_is_hit_at_start_up_or_in_mid_copy_harms_nobody(number, server, address, keeper, holder):
    starting, copying = holder(address, *POOL), holder(address, *POOL)
    copying.begin("copy", 8000)
    starting.tell("allocate", 64 * MiB)
    for victim in (starting, copying):
        victim.signal(number)
    keeper.must("copy", 50)
    keeper.must("reset")
    keeper.must("verify")
    for victim in (starting, copying):
        victim.signal(signal.SIGKILL)
    check_only_the_keeper_is_left(server, keeper)


@pytest.mark.parametrize("first", ["owner", "borrower"])
def test_shared_memory_outlives_a_killed_member(first, server, keeper, admitted):
    owner, borrower = (admitted(server.addresses["unix"], *POOL) for _ in range(2))
    handle = owner.must("lend", 64 * MiB)
    start = borrower.must("borrow", "0\n" + " ".join(handle))[0]
    victim, survivor = (owner, borrower) if first == "owner" else (borrower, owner)
    victim.signal(signal.SIGKILL)
    eventually(lambda: server.client(victim) is None, "the member is gone")
    assert server.used() >= 64 * MiB
    if survivor is borrower:
        assert borrower.must("peek", start) == ["0"]
    survivor.must("verify")
    survivor.signal(signal.SIGKILL)
    check_only_the_keeper_is_left(server, keeper)


@pytest.mark.parametrize("deed", ["wait", "plain", "pinned", "registered", "array", "global", "reset", "exit", "kill"])
def test_member_stalls_nobody_beside_a_long_kernel(deed, server, keeper, admitted):
    """The long kernel ends only when it is told to, after the others are done, or else gives up."""
    actor, sleeper = (admitted(server.addresses["unix"], *POOL) for _ in range(2))
    freed = deed not in ("wait", "reset", "exit", "kill")
    for route in [deed] if freed else ["plain", "pinned", "registered", "array", "global"]:
        actor.must(route, (64 if route == "plain" else 4) * MiB)
    for member in (actor, keeper):
        member.must("load-kernels")
    sleeper.must("sleep", 15_000)
    if freed:
        actor.must("give-back")
    elif deed == "wait":
        actor.must("kernel", 1)
    elif deed == "reset":
        actor.must("reset")
    else:
        if deed == "kill":
            actor.signal(signal.SIGKILL)
        actor.finish()
        eventually(lambda: server.client(actor) is None, "the member is gone", 20)
    keeper.must("steps", 2)
    keeper.must("verify")
    assert sleeper.must("wake") == ["1"]


@pytest.mark.parametrize("mode", [(), POOL], ids=["isolated", "pooled"])
def test_client_finds_nothing_of_anothers(mode, server, address, keeper, holder):
    """Neither at its addresses, nor in the memory that it has left."""
    start = keeper.must("allocate", 64 * MiB)[0]
    assert keeper.must("peek", start) == MARK
    keeper.must("fresh", 40 * MiB)
    keeper.must("give-back")
    for _ in range(3):
        client = holder(address, *mode)
        assert client.status("peek", start) == INVALID_VALUE
        for size in (1000, 40 * MiB):
            client.must("fresh", size)
        client.signal(signal.SIGKILL)
        eventually(lambda: len(server.report()["clients"]) == 1, "the client is gone")
    check_only_the_keeper_is_left(server, keeper)


def test_members_reserve_large_ranges_apart(address, admitted):
    starts = []
    for member in [admitted(address, *POOL) for _ in range(6)]:
        starts += [int(member.must("reserve", 96 * GiB)[0]) for _ in range(3)]
        member.must("physical", 2 * MiB)
        member.must("verify")
    assert all(later - earlier >= 96 * GiB for earlier, later in itertools.pairwise(sorted(starts)))


def test_pool_ends_with_its_last_member(server, keeper, admitted):
    other = admitted(server.addresses["unix"], *POOL)
    worker = server.client(keeper)["worker_pid"]
    assert keeper.finish() == 0
    assert (server.client(other)["worker_pid"], server.client(other)["pool"]) == (worker, POOL[1])
    other.must("verify")
    assert other.finish() == 0
    eventually(lambda: not process_fields(worker), "the worker has ended")
    eventually(lambda: server.device()["promised"] == server.used() == 0, "nothing is left")
    assert server.report()["counters"]["lost_workers"] == 0


def test_server_pools_the_clients_of_each_tenant(own_server, admitted):
    server = own_server(options=("--pooled",))
    local, remote = server.addresses["unix"], server.addresses["tcp"]
    clients = [admitted(local), admitted(local, "--memory", "64MiB"), admitted(remote), admitted(remote)]
    first, second, third, fourth = (server.client(client)["worker_pid"] for client in clients)
    assert first == second != third == fourth


@only_simulated
def test_partitions_show_as_the_count_of_multiprocessors(own_server, admitted, holder):
    server = own_server(GPUMUX_SIM_SMS="132")
    address = server.addresses["unix"]
    small, large = admitted(address, "--sms", "30%"), admitted(address, "--sms", "70%")
    assert (small.must("multiprocessors"), large.must("multiprocessors")) == (["40"] * 2, ["92"] * 2)
    assert (small.must("clusters"), large.must("clusters")) == (["20"], ["46"])
    assert server.client(small)["worker_pid"] == server.client(large)["worker_pid"]
    holder(address, "--sms", "10%").refused(UNAVAILABLE, r"--sms 10%.* 0% free")
    assert admitted(address).must("multiprocessors") == ["132"] * 2

    following = holder(address, "--sms", "30%", "--wait")
    following.tell("multiprocessors")
    small.signal(signal.SIGKILL)
    assert following.line() == "0 40 40"
    following.must("verify")
    large.must("verify")
