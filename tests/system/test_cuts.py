"""Connections that are cut, and clients that end or vanish behind them."""

import os
import random
import re
import signal
import time

import pytest
from network import Link, keyed_address, keygen
from rig import PROGRAMS, Holder, MiB, bare, eventually, only_simulated, process_fields, run

CUTS = 100


@pytest.fixture
def remote(own_server, cleanup, tmp_path):
    """Starts a server, and a client that knows each of its bytes behind a link."""

    def start(reconnect="60s", keyed=False, **variables):
        config = f'[server]\nreconnect = "{reconnect}"\n[tenants.laptop]\nkeys = "{keygen(tmp_path / "key")}"\n'
        server = own_server(insecure=not keyed, config=config)
        link = cleanup(Link(keyed_address(server) if keyed else server.addresses["tcp"]))
        client = cleanup(Holder(bare(link.address, PROGRAMS / "lodger", GPUMUX_KEY=tmp_path / "key", **variables)))
        client.must("take", 8 * MiB)
        return server, link, client

    return start


def children_of(pid):
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and process_fields(name)[1:2] == [str(pid)]]


def reconnections(server):
    return re.findall(r"has reconnected from (\S+):", server.stderr)


@pytest.mark.parametrize(("keyed", "connections"), [(False, 1), (True, 4)], ids=["plain", "keyed and wide"])
def test_cuts_at_random_moments_lose_and_repeat_nothing(keyed, connections, remote):
    """Seeded. Running a kernel twice, or not at all, changes the bytes that the client checks."""
    dice = random.Random(keyed)
    server, link, client = remote(keyed=keyed, GPUMUX_CONNECTIONS=connections)
    while len(reconnections(server)) < CUTS:
        client.tell("churn", 15)
        while not client.has_answered():
            time.sleep(dice.uniform(0, 0.08))
            link.cut()
        assert client.line().split()[0] == "0", client.stderr
    client.must("check")
    assert len(set(reconnections(server))) > 1
    assert server.report()["counters"]["admitted"] == 1


def test_a_client_waits_out_a_link_that_is_down(remote):
    server, link, client = remote()
    link.down = True
    link.cut()
    client.tell("stir")
    eventually(lambda: "has 60 s to come back" in server.stderr and "trying again" in client.stderr, "both notice")
    assert not client.has_answered() and server.used() > 0
    link.down = False
    assert client.line().split() == ["0"]
    client.must("check")


def test_a_flow_that_is_dropped_in_silence_is_replaced(remote):
    server, link, client = remote()
    link.cut(silently=True)
    client.must("stir")
    client.must("check")
    assert len(reconnections(server)) == 1


@pytest.mark.parametrize("silently", [False, True], ids=["closed", "dropped"])
def test_one_of_several_connections_is_lost(silently, remote):
    server, link, client = remote(keyed=True, GPUMUX_CONNECTIONS=4)
    client.must("check")
    assert (link.connections, reconnections(server)) == (4, [])
    link.cut(silently, only=slice(2, 3))
    client.must("take", 8 * MiB)
    client.must("check")
    assert reconnections(server)


def test_an_idle_or_waiting_client_keeps_its_connection_busy(remote):
    """So a proxy that drops idle flows never finds one, even during a long kernel."""
    server, link, client = remote()
    client.begin("depend", 5500)
    for _ in range(2):
        link.record = bytearray()
        eventually(lambda: link.record, "something passes", 3)
    assert client.line().split() == ["0"]
    assert not reconnections(server)


def test_a_vanished_clients_memory_is_back_when_its_time_runs_out(remote):
    server, link, client = remote("1s")
    link.down = True
    link.cut()
    assert client.status("stir") > 0
    assert "did not come back within 1 s" in client.stderr
    assert server.used() > 0
    eventually(lambda: server.used() == 0, "its memory is back", 20)


@pytest.mark.parametrize("keyed", [False, True], ids=["plain", "keyed"])
@pytest.mark.parametrize("end", ["exit", "kill", "kill-group"])
def test_a_client_that_ends_is_not_waited_for(end, keyed, remote):
    server, _, client = remote(keyed=keyed)
    {"exit": client.finish, "kill": lambda: client.signal(signal.SIGKILL), "kill-group": client.close}[end]()
    eventually(lambda: server.used() == 0, "its memory is back", 5)


@only_simulated
def test_a_containers_first_process_has_no_child_and_says_farewell_itself(own_server, cleanup):
    unshare = ["unshare", "--pid", "--fork", "--kill-child", *["--map-root-user"] * (os.geteuid() != 0)]
    if run([*unshare, "true"]).returncode != 0:
        pytest.skip("needs a pid namespace")
    server = own_server()
    client = cleanup(Holder([*unshare, *bare(server.addresses["tcp"], PROGRAMS / "lodger")]))
    client.must("take", 8 * MiB)
    (first,) = children_of(client.pid)
    assert not children_of(first)
    assert client.finish() == 0
    eventually(lambda: server.used() == 0, "its memory is back", 5)


def test_a_client_learns_why_it_was_ended_while_it_was_away(remote):
    server, link, client = remote()
    link.down = True
    link.cut()
    eventually(lambda: "to come back" in server.stderr, "the server notices")
    os.kill(server.client(client)["worker_pid"], signal.SIGKILL)
    server.await_idle()
    link.down = False
    assert client.status("stir") > 0
    assert "SIGKILL" in client.stderr


def test_a_key_that_is_revoked_during_a_cut_is_no_time_out(remote):
    server, link, client = remote(keyed=True)
    link.down = True
    link.cut()
    server.must("tenant", "remove", "laptop")
    link.down = False
    assert client.status("stir") > 0
    assert "key" in client.stderr and "did not come back" not in client.stderr


def test_with_no_time_to_reconnect_a_cut_is_the_end(remote):
    server, link, client = remote("0")
    link.cut()
    assert client.status("stir") > 0
    eventually(lambda: server.used() == 0, "its memory is back", 5)
    assert link.connections == 1
