"""Growth beyond a quota, into host memory at the same addresses."""

import pytest
from lodgers import NOT_SUPPORTED, SMALL, Lodger, await_empty
from rig import BUDGET, OUT_OF_MEMORY, MiB, eventually, only_simulated

QUOTA = ("--memory", "32MiB")
ENDLESS = (*QUOTA, "--spill", "unlimited")


@pytest.fixture
def lodger(server, cleanup):
    return lambda *options, on=server, **how: cleanup(Lodger(on, *options, **how))


@pytest.mark.parametrize("mode", [(), ("--pool", "spill")], ids=["isolated", "pooled"])
def test_three_times_the_quota_gives_right_results(mode, transport, server, lodger):
    client = lodger(*QUOTA, "--spill", "80MiB", *mode, through=transport)
    assert client.total() == 112 * MiB
    client.take(20)
    assert "spill" not in client.stderr
    client.take(40, 36)
    assert client.is_right()
    assert (client.has("resident"), client.has("spilled")) == (32 * MiB, 64 * MiB + SMALL)
    assert client.stderr.count("spill") == 1, client.stderr
    assert client.must("memory")[0] == str(16 * MiB - SMALL)
    assert client.status("take", 16 * MiB) == OUT_OF_MEMORY
    assert client.is_right()
    client.close()
    await_empty(server)


@pytest.mark.parametrize("kind", ["take-managed", "take-physical"])
def test_other_kinds_of_memory_spill_too(kind, lodger):
    client = lodger(*ENDLESS).take(96, kind=kind)
    assert client.is_right()
    assert client.has("spilled") >= 64 * MiB
    assert "spill" in client.stderr


def test_memory_comes_back_while_the_program_works(lodger):
    client = lodger("--memory", "64MiB", "--spill", "unlimited").take(34, 34, 40)
    client.must("drop", 0)
    eventually(lambda: client.must("work", 100) and client.has("spilled") <= 14 * MiB, "the room is filled")
    client.must("drop", 0)
    eventually(lambda: client.must("work", 100) and client.has("spilled") == 0, "nothing is spilled")
    assert client.is_right()


@pytest.mark.parametrize("kind", ["take", "take-physical"])
def test_cached_memory_is_given_up_before_anything_spills(kind, lodger):
    client = lodger("--memory", "64MiB", "--spill", "unlimited").take(30)
    client.must("drop", 0)
    client.take(60, kind=kind)
    assert client.has("spilled") == 0
    assert "spill" not in client.stderr
    assert client.is_right()


def test_a_small_free_makes_room_too(lodger):
    client = lodger(*ENDLESS).take(24, 24)
    client.must("drop", 0)
    client.comes_to_have("spilled", 0)
    assert client.is_right()


def test_small_chunks_displace_the_end_of_a_preallocation(lodger):
    """Its own small chunk comes after the large one, and spills at first."""
    client = lodger(*ENDLESS).take(64)
    client.comes_to_have("resident", 32 * MiB)
    eventually(lambda: client.status("export-small") == 0, "the small chunk is on the device")
    assert client.is_right()


@pytest.mark.parametrize("kind", ["take-array", "take-global"])
def test_chunks_make_way_for_what_cannot_spill(kind, lodger):
    client = lodger("--memory", "512MiB", "--spill", "unlimited").take(510)
    client.take(300, kind=kind)
    assert client.has("spilled") >= 128 * MiB
    assert client.status(kind, 600 * MiB) == OUT_OF_MEMORY
    client.says("cannot spill")
    assert client.is_right()


def test_what_has_spilled_cannot_be_shared_and_what_is_shared_stays(lodger):
    client = lodger(*ENDLESS).take(24)
    client.must("export")
    client.take(24)
    assert client.status("export") == NOT_SUPPORTED
    assert "has spilled" in client.stderr
    assert client.status("take-array", 16 * MiB) == OUT_OF_MEMORY
    assert client.is_right()


def test_a_slice_never_runs_out(lodger):
    client = lodger("--slice", "20%")
    assert client.total() == BUDGET
    client.must("take-physical", BUDGET // 4)
    assert client.has("share") == 20
    assert client.has("spilled") == BUDGET // 4


def test_only_the_client_that_would_exceed_the_host_budget_is_refused(own_server, lodger):
    server = own_server(options=["--host-budget", "64MiB"])
    first, second = (lodger(*ENDLESS, on=server) for _ in range(2))
    first.take(78)
    assert second.status("take", 60 * MiB) == OUT_OF_MEMORY
    second.says("no more can spill.*--host-budget")
    second.take(46)
    assert server.report()["host"]["used"] == 64 * MiB
    assert first.is_right() and second.is_right()


@only_simulated
def test_a_failed_host_allocation_leaves_the_ledger_exact(own_server, lodger):
    server = own_server(GPUMUX_SIM_HOST_BYTES="128MiB")
    client = lodger(*ENDLESS, on=server).take(20, 20)
    before = server.report()["host"]["used"], server.used()
    assert client.status("take", 200 * MiB) == OUT_OF_MEMORY
    assert (server.report()["host"]["used"], server.used()) == before
    assert client.is_right()


@only_simulated
def test_an_integrated_device_lends_what_is_promised_to_nobody(own_server, lodger):
    """Of 512 MiB, 64 are the system's reserve, and the workers' pinned buffers take some."""
    server = own_server(devices=["sim:512MiB"], budget="100%", GPUMUX_SIM_INTEGRATED="1")
    neighbour = lodger("--memory", "256MiB", on=server).take(2)
    client = lodger(*ENDLESS, on=server).take(126)
    assert client.has("spilled") == 96 * MiB
    assert client.status("take", 66 * MiB) == OUT_OF_MEMORY
    assert server.report()["host"]["used"] == 0
    assert neighbour.take(230).is_right() and client.is_right()
