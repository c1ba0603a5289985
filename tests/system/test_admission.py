"""Who is admitted, on which device, and who waits."""

import re
import signal

import pytest
from rig import (
    DEVICE,
    GPUMUX,
    INVALID_DEVICE,
    INVALID_VALUE,
    NO_DEVICE,
    OUT_OF_MEMORY,
    UNAVAILABLE,
    GiB,
    MiB,
    Process,
    eventually,
    inherited,
    only_simulated,
)

# Without an overhead, a full card has no other room for the holder's own variables.
MODULE = 2 * MiB


@pytest.fixture
def occupant(server, admitted):
    """Holds three quarters of the shared server."""
    eventually(lambda: not server.queue(), "earlier waiters are gone")
    server.await_idle()
    return admitted(server.addresses["unix"], "--memory", "75%")


def test_waiter_sees_why_and_gets_its_turn(server, transport, occupant, waiter, holder):
    holder(server.addresses[transport], "--memory", "2GiB").refused(OUT_OF_MEMORY, r"2 GiB.* free.*--wait")
    first, second = (waiter(server, "--memory", "60%", through=transport) for _ in range(2))
    rows = server.report()["queue"]
    assert [(row["position"], row["pid"]) for row in rows] == [(1, first.pid), (2, second.pid)]
    assert "60%" in rows[0]["reason"]
    assert rows[0]["reason"] in server.must("status")
    eventually(lambda: re.search(r"\b1\b.*queue.*60%.* free", first.stderr), "the first is told its place, and why")
    eventually(lambda: re.search(r"\b2\b.*queue", second.stderr), "the second is told its place")
    assert "--wait" not in first.stderr + second.stderr + rows[0]["reason"] + rows[1]["reason"]

    assert occupant.finish() == 0
    assert first.line() == "0"
    eventually(lambda: re.search(r"\b1\b.*queue.*60%.* free", second.stderr), "the second is told that it has moved up")
    assert first.finish() == 0
    assert second.line() == "0"
    assert server.queue() == []


def test_wait_times_out(server, address, occupant, holder):
    holder(address, "--memory", "2GiB", "--wait", "300ms").refused(OUT_OF_MEMORY, r"waited|waiting", "2 GiB")
    eventually(lambda: not server.queue(), "the waiter has left the queue")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_waiter_that_is_ended_gives_up_its_place(number, server, occupant, waiter):
    large = waiter(server, "--memory", "2GiB")
    small = waiter(server, "--memory", "64MiB")
    large.signal(number)
    assert large.finish(10) == -number
    assert small.line(20) == "0"


def test_impossible_request_fails_at_once(address, occupant, holder):
    holder(address, "--memory", "5GiB", "--wait").refused(OUT_OF_MEMORY, "5 GiB", "--budget")
    holder(address, "--gpus", "2", "--wait").refused(INVALID_DEVICE, "--gpus")


def test_small_requests_do_not_starve_a_large_one(server, occupant, waiter, holder):
    """The small ones would fit."""
    large = waiter(server, "--memory", "100%")
    holder(server.addresses["unix"], "--memory", "64MiB").refused(UNAVAILABLE, "earlier client is queued")
    small = waiter(server, "--memory", "64MiB")
    assert occupant.finish() == 0
    assert large.line() == "0"
    assert server.queue() == [small.pid]
    assert large.finish() == 0
    assert small.line() == "0"


def test_queue_is_in_order_of_priority(server, occupant, waiter):
    low, normal, high = (waiter(server, "--memory", "60%", "--priority", each) for each in ("low", "normal", "high"))
    assert server.queue() == [high.pid, normal.pid, low.pid]
    for leaving, following in [(occupant, high), (high, normal), (normal, low)]:
        assert leaving.finish() == 0
        assert following.line() == "0"


def test_further_process_of_a_running_lease_passes_the_queue(server, admitted, waiter, holder):
    server.await_idle()
    # The other half has room for both processes' overheads on a GPU.
    admitted(server.addresses["unix"], "--memory", "50%")
    lease = {"GPUMUX_MEMORY": "64MiB", "GPUMUX_LEASE": "job"}
    holder(server.addresses["unix"], **lease).must("verify")
    waiter(server, "--memory", "2GiB")
    holder(server.addresses["unix"], **lease).must("devices")
    holder(server.addresses["unix"], **lease | {"GPUMUX_MEMORY": "128MiB"}).refused(INVALID_VALUE, "lease")


def test_wait_for_a_server_that_is_not_up(own_server, holder, cleanup):
    earlier = own_server()
    address = earlier.addresses["unix"]
    earlier.signal(signal.SIGINT)
    assert earlier.finish() == 0
    holder(address, "--wait", "200ms").refused(NO_DEVICE, address)
    client = holder(address, "--wait")
    client.tell("verify")
    eventually(lambda: address in client.stderr, "the client says what it waits for")
    command = [str(GPUMUX), "serve", "--listen", address, "--device", DEVICE, "--budget", "2GiB"]
    cleanup(Process(command, inherited(TMPDIR=earlier.folder)))
    assert client.line() == "0"


def devices_of(server, clients):
    rows = {row["pid"]: row for row in server.report()["clients"]}
    return [[each["device"] for each in rows[client.pid]["devices"]] for client in clients]


@only_simulated
def test_request_is_not_split_between_cards(own_server, holder):
    server = own_server(devices=("sim:8GiB",) * 2, budget="100%")
    holder(server.addresses["unix"], "--memory", "10GiB", "--wait").refused(OUT_OF_MEMORY, "10 GiB", "8 GiB")


@only_simulated
@pytest.mark.parametrize(("overhead", "on_each"), [(0, [2, 6]), (523, [1, 5])])
def test_cards_of_different_sizes_are_filled(overhead, on_each, own_server, admitted, holder):
    server = own_server(devices=("sim:8GiB", "sim:24GiB"), budget="100%", GPUMUX_SIM_OVERHEAD=str(overhead * MiB))
    clients = [admitted(server.addresses["unix"], "--memory", "4GiB") for _ in range(sum(on_each))]
    holder(server.addresses["unix"], "--memory", "4GiB").refused(OUT_OF_MEMORY, "4 GiB")
    assert [device["clients"] for device in server.report()["devices"]] == on_each
    for client in clients:
        client.must("allocate", 4 * GiB - MODULE)


@only_simulated
def test_clients_are_spread_by_load(own_server, admitted):
    server = own_server(devices=("sim",) * 4)
    clients = [admitted(server.addresses["unix"]) for _ in range(4)]
    places = devices_of(server, clients)
    assert sorted(places) == [[0], [1], [2], [3]]
    for gone in (clients[1], clients[3]):
        assert gone.finish() == 0
    eventually(lambda: len(server.report()["clients"]) == 2, "two have left")
    assert devices_of(server, [admitted(server.addresses["unix"], "--gpus", "2")]) == [sorted(places[1] + places[3])]


@only_simulated
def test_clients_are_packed(own_server, admitted):
    server = own_server(devices=("sim",) * 3, config='[server]\nplacement = "pack"\n')
    clients = [admitted(server.addresses["unix"], "--memory", "1.5GiB") for _ in range(4)]
    assert devices_of(server, clients) == [[0], [0], [1], [1]]


@only_simulated
def test_several_devices_each_give_the_quota(own_server, admitted, holder):
    server = own_server(devices=("sim", "sim:1GiB", "sim"))
    address = server.addresses["unix"]
    holder(address, "--gpus", "3", "--memory", "2GiB").refused(OUT_OF_MEMORY, "--gpus 2")
    holder(address, "--gpus", "2", "--pool", "a").refused(INVALID_VALUE, "pool")
    holder(address, "--device", "3").refused(INVALID_DEVICE)
    client = admitted(address, "--device", "2", "--gpus", "2", "--memory", "2GiB")
    devices = server.report()["devices"]
    assert [device["promised"] for device in devices] == [2 * GiB, 0, 2 * GiB]
    assert client.must("devices") == [devices[index]["uuid"][4:].replace("-", "") for index in (2, 0)]


@only_simulated
def test_mig_instances_are_separate_bins(own_server, admitted, holder):
    server = own_server(devices=("sim:4GiB", "sim:1GiB", "sim:2GiB"), GPUMUX_SIM_MIG="2")
    address = server.addresses["unix"]
    devices = server.report()["devices"]
    assert [(each["uuid"][:4], each["budget"] // GiB) for each in devices] == [("GPU-", 4), ("MIG-", 1), ("MIG-", 2)]
    holder(address, "--gpus", "2").refused(INVALID_DEVICE, "MIG")
    for device in devices:
        client = admitted(address, "--device", device["uuid"], "--memory", "100%")
        assert client.must("devices") == [device["uuid"][4:].replace("-", "")]
        client.must("allocate", device["budget"] - MODULE)
    assert [round(each["used"] / GiB) for each in server.report()["devices"]] == [4, 1, 2]


@pytest.mark.parametrize("spares", [0, 1])
def test_client_gets_a_spare_worker(spares, own_server, admitted):
    server = own_server(config=f"[server]\nspares = {spares}\n")
    for _ in range(2):
        eventually(lambda: server.device()["spares"] == spares, "a spare is ready")
        admitted(server.addresses["unix"])
    assert server.report()["counters"]["warm_starts"] == 2 * spares


@pytest.mark.parametrize("pooled", [False, True])
def test_spare_is_of_the_servers_usual_kind(pooled, own_server, admitted):
    """Only a pool's worker asks the driver for more hardware queues, which it must do before its context is made."""
    server = own_server(options=["--pooled"] * pooled)
    eventually(lambda: server.device()["spares"] == 1, "a spare is ready")
    if not pooled:
        admitted(server.addresses["unix"], "--pool", "unusual")
        assert server.report()["counters"]["warm_starts"] == 0
    admitted(server.addresses["unix"])
    assert server.report()["counters"]["warm_starts"] == 1


@only_simulated
def test_spares_give_way(own_server, admitted):
    server = own_server(
        devices=("sim:1GiB",), budget="100%", config="[server]\nspares = 3\n", GPUMUX_SIM_OVERHEAD=str(100 * MiB)
    )
    eventually(lambda: server.device()["spares"] == 3, "the spares are ready")
    assert server.device()["free"] == GiB
    for options in [("--memory", "100%"), ()]:
        client = admitted(server.addresses["unix"], *options)
        client.must("allocate", int(client.must("memory")[0]))
        assert server.used() > 800 * MiB
        assert server.device()["spares"] == 0
        assert client.finish() == 0
        eventually(lambda: server.device()["spares"] == 3, "the spares are back")
    assert server.report()["counters"]["lost_workers"] == 0
