"""Clients, workers and daemons that are killed, stopped or cannot start."""

import os
import re
import shutil
import signal

import pytest
from rig import BUILD, GPUMUX, ON_GPU, OUT_OF_MEMORY, MiB, eventually, only_simulated, process_fields

HELD = 128 * MiB


def enter(client, phase, milliseconds):
    """Brings the client to the phase. In all but "idle", it still owes an answer."""
    if phase == "start-up":
        client.tell("allocate", HELD)
        return
    client.must("allocate", HELD)
    if phase != "idle":
        client.begin(phase, milliseconds)


@pytest.fixture
def neighbour(server, address, holder):
    server.await_idle()
    client = holder(address)
    client.must("allocate", HELD)
    return client


def check_unharmed(neighbour):
    neighbour.must("copy", 50)
    neighbour.must("verify")


@pytest.mark.parametrize("phase", ["start-up", "idle", "copy", "kernel"])
def test_killed_client_harms_nobody(phase, server, address, holder, neighbour):
    victim = holder(address)
    enter(victim, phase, 8000)
    worker = eventually(lambda: server.client(victim), "the client is admitted")["worker_pid"]
    victim.signal(signal.SIGKILL)
    eventually(lambda: server.client(victim) is None, "the client's memory is back", 2)
    assert server.used() == server.client(neighbour)["used"]
    assert not process_fields(worker)
    check_unharmed(neighbour)


def test_clients_killed_as_they_connect_leave_nothing(server, address, holder, neighbour):
    for _ in range(5):
        victim = holder(address)
        victim.tell("allocate", HELD)
        victim.signal(signal.SIGKILL)
    check_unharmed(neighbour)
    eventually(lambda: [row["pid"] for row in server.report()["clients"]] == [neighbour.pid], "only one is left", 2)


@pytest.mark.parametrize("phase", ["start-up", "copy", "kernel"])
def test_stopped_client_harms_nobody_and_can_go_on(phase, server, address, holder, neighbour):
    victim = holder(address)
    enter(victim, phase, 700)
    eventually(lambda: server.client(victim), "the client is admitted")
    victim.signal(signal.SIGSTOP)
    check_unharmed(neighbour)
    holder(address).must("verify")
    victim.signal(signal.SIGCONT)
    assert victim.line().split()[0] == "0", victim.stderr
    victim.must("verify")


def test_memory_is_freed_while_a_forked_child_lives(server, address, holder):
    server.await_idle()
    parent = holder(address)
    parent.must("allocate", HELD)
    child = int(parent.must("fork", 30_000)[0])
    assert server.used() >= HELD
    # The parent is not reaped until the test ends, which then kills its group.
    parent.signal(signal.SIGKILL)
    eventually(lambda: server.used() == 0, "the parent's memory is back", 2)
    assert process_fields(child)


def check_lasting_error(client, phase, cause):
    if phase != "idle":
        assert int(client.line(10)) > 0
    statuses = [client.status("verify", seconds=10) for _ in range(2)]
    assert statuses[0] == statuses[1] > 0
    assert re.search(cause, client.stderr), client.stderr
    assert client.finish(10) == 0


@pytest.mark.parametrize("phase", ["idle", "copy", "kernel"])
def test_dead_worker_is_a_lasting_error(phase, server, address, holder, neighbour):
    client = holder(address)
    enter(client, phase, 8000)
    os.kill(server.client(client)["worker_pid"], signal.SIGKILL)
    eventually(lambda: server.client(client) is None, "the worker is reaped")
    check_lasting_error(client, phase, r"worker.*SIGKILL")
    check_unharmed(neighbour)


@pytest.mark.parametrize(
    ("number", "cause"),
    [(signal.SIGKILL, r"daemon has gone|lost the|connection"), (signal.SIGINT, r"SIGINT|shutting down")],
    ids=["killed", "stopped"],
)
def test_dead_daemon_is_a_lasting_error(number, cause, transport, own_server, holder):
    """Over TCP, a dead server looks like a cut until the time to reconnect is up."""
    server = own_server(config='[server]\nreconnect = "1s"\n')
    clients = {phase: holder(server.addresses[transport]) for phase in ["idle", "copy", "kernel"]}
    for phase, client in clients.items():
        enter(client, phase, 10_000)
    workers = [row["worker_pid"] for row in server.report()["clients"]]
    assert len(workers) == len(clients)
    server.signal(number)
    assert server.popen.wait(15) == (0 if number == signal.SIGINT else -number)
    eventually(lambda: not any(map(process_fields, workers)), "the workers end with their daemon")
    for phase, client in clients.items():
        check_lasting_error(client, phase, cause)


def test_frozen_daemon_does_not_hang_a_new_client(transport, own_server, holder):
    server = own_server()
    client = holder(server.addresses[transport])
    server.signal(signal.SIGSTOP)
    assert client.status("verify", seconds=10) > 0
    assert server.addresses[transport] in client.stderr
    server.signal(signal.SIGCONT)
    holder(server.addresses[transport]).must("verify")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("gpumux-worker", "", r"cannot start the worker.*Exec format error"),
        ("gpumux-worker", "#!/bin/sh\nexit 3\n", r"worker.*exited with status 3"),
        ("libgpumux_sim.so", "", r"worker cannot start.*libgpumux_sim\.so"),
    ],
    ids=["empty", "exits", "no-driver"],
)
def test_worker_that_cannot_start(file, content, cause, transport, own_server, holder, tmp_path):
    if ON_GPU and file == "libgpumux_sim.so":
        pytest.skip("needs the simulated device")
    # An installation of our own to break. The command finds the rest from its own path.
    (tmp_path / "bin").mkdir()
    shutil.copy(GPUMUX, tmp_path / "bin")
    shutil.copytree(BUILD / "libexec", tmp_path / "libexec")
    (tmp_path / "lib").symlink_to(BUILD / "lib")
    server = own_server(program=tmp_path / "bin/gpumux", config="[server]\nspares = 0\n")
    broken = tmp_path / "libexec/gpumux" / file
    # In place, since a server keeps to the files that it started with.
    kept = broken.read_bytes()
    broken.write_text(content)

    check_lasting_error(holder(server.addresses[transport]), "idle", cause)
    broken.write_bytes(kept)
    holder(server.addresses[transport]).must("verify")


@only_simulated
def test_card_with_no_room_for_a_context(transport, own_server, holder):
    server = own_server(devices=["sim:1GiB"], budget="100%", GPUMUX_SIM_OVERHEAD=str(2048 * MiB))
    client = holder(server.addresses[transport])
    client.refused(OUT_OF_MEMORY, "for another context")
    assert "range of addresses" not in client.stderr
