"""Tenants' rules, who may see and change them, and the file that holds them."""

import os
import re
import signal

import pytest
from rig import (
    GPUMUX,
    NOT_PERMITTED,
    OUT_OF_MEMORY,
    UNAVAILABLE,
    MiB,
    Server,
    eventually,
    inherited,
    only_simulated,
    run,
)

TWO_TENANTS = """
[tenants.red]  # The small one
listeners = "unix:$FOLDER/red"
memory = "256MiB"

[tenants.blue]
listeners = "unix:$FOLDER/blue"
memory = "512MiB"
"""


@pytest.fixture
def server(own_server):
    return own_server(sockets=("red", "blue"), config=TWO_TENANTS)


def test_client_is_the_tenants_by_listener_and_then_by_user(server, admitted):
    server.must("tenant", "set", "own", f"users={os.geteuid()}", "memory=128MiB")
    clients = {name: admitted(server.addresses[name]) for name in ("red", "blue", "unix", "tcp")}
    tenants = [server.client(client)["tenant"] for client in clients.values()]
    assert tenants[:3] == ["red", "blue", "own"]
    assert tenants[3].startswith("listener tcp://127.0.0.1")
    assert [client.total() // MiB for client in clients.values()] == [256, 512, 128, 4096]


def test_memory_is_for_all_of_a_tenants_clients(server, admitted, holder):
    red = server.addresses["red"]
    holder(red, "--memory", "300MiB", "--wait").refused(NOT_PERMITTED, "300 MiB", "'red'", "at most 256 MiB")
    promised, other = admitted(red, "--memory", "200MiB"), admitted(red)
    holder(red, "--memory", "100MiB").refused(OUT_OF_MEMORY, "'red'", "--wait")
    assert other.status("allocate", 100 * MiB) == OUT_OF_MEMORY
    admitted(server.addresses["blue"]).must("allocate", 512 * MiB)
    promised.must("allocate", 200 * MiB)


def test_pinned_memory_has_a_limit_of_its_own(server, admitted):
    server.must("tenant", "set", "red", "pinned=32MiB")
    first, second = (admitted(server.addresses["red"]) for _ in range(2))
    first.must("pinned", 20 * MiB)
    assert second.status("pinned", 20 * MiB) == second.status("registered", 20 * MiB) == OUT_OF_MEMORY
    admitted(server.addresses["blue"]).must("pinned", 40 * MiB)


def test_tenant_that_is_full_queues_only_its_own(server, admitted, holder, waiter):
    server.must("tenant", "set", "red", "clients=1")
    admitted(server.addresses["red"])
    holder(server.addresses["red"]).refused(UNAVAILABLE, "'red'", "`clients`")
    second = waiter(server, through="red")
    admitted(server.addresses["blue"])
    server.must("tenant", "set", "red", "clients=2")
    assert second.line() == "0"


def test_client_gets_its_tenants_terms_and_cannot_better_them(server, admitted, holder):
    red = server.addresses["red"]
    server.must("tenant", "set", "red", "share=30", "priority=low", "limit=50%")
    holder(red, "--share", "31").refused(NOT_PERMITTED, "at most 30")
    holder(red, "--priority", "normal").refused(NOT_PERMITTED, "at most low")
    rows = [server.client(admitted(red, *terms)) for terms in [("--limit", "90%"), ("--share", "9", "--limit", "40%")]]
    assert [(row["share"], row["priority"], row["limit"]) for row in rows] == [(30, "low", 50), (9, "low", 40)]


@only_simulated
def test_tenant_is_kept_to_its_devices(own_server, admitted, holder):
    server = own_server(devices=("sim", "sim"), config='[default]\ndevices = ["1"]\n')
    assert [server.client(admitted(server.addresses["unix"]))["device"] for _ in range(2)] == [1, 1]
    holder(server.addresses["unix"], "--device", "0", "--wait").refused(NOT_PERMITTED, "may not use device 0")


def test_tenants_share_a_pool_only_if_the_operator_says_so(own_server, admitted):
    server = own_server(sockets=("red", "blue"), config=TWO_TENANTS + '[pools.common]\ntenants = ["red", "blue"]\n')

    def worker(tenant, pool):
        return server.client(admitted(server.addresses[tenant], "--pool", pool))["worker_pid"]

    assert worker("red", "other") != worker("blue", "other")
    assert worker("red", "common") == worker("blue", "common") != worker("unix", "common")


@pytest.mark.parametrize("through", ["red", "tcp"])
def test_only_the_operator_sees_other_tenants(through, server, admitted, waiter):
    server.must("tenant", "set", "blue", "clients=1")
    own, other = admitted(server.addresses[through]), admitted(server.addresses["blue"])
    waiter(server, through="blue")
    whole, part = server.report(), server.report(through=through)
    assert (whole["operator"], whole["config"]["path"]) == (True, str(server.config))
    assert ([row["pid"] for row in whole["clients"]], len(whole["queue"])) == ([own.pid, other.pid], 1)
    assert (part["operator"], part["config"]["path"]) == (False, None)
    assert ([row["pid"] for row in part["clients"]], part["queue"]) == ([own.pid], [])
    for command in (["status", "--json"], ["tenant", "list"], ["top", "--count", "1", "--interval", "10ms"]):
        assert "blue" in server.must(*command)
        assert "blue" not in server.must(*command, through=through)
    assert server.ask("tenant", "show", "blue", through=through).returncode == 1


@pytest.mark.parametrize("through", ["red", "tcp"])
def test_only_the_operator_changes_anything(through, server, admitted):
    before = server.config.read_text()
    for command in (["tenant", "set", "red", "memory=1GiB"], ["tenant", "remove", "blue"], ["drain"]):
        result = server.ask(*command, through=through)
        assert result.returncode != 0
        assert ("over TCP" if through == "tcp" else "only the operator") in result.stderr
    assert server.config.read_text() == before
    assert admitted(server.addresses["red"]).total() == 256 * MiB


def test_change_by_command_is_written_to_the_file(server, admitted):
    before = server.config.read_text()
    client = admitted(server.addresses["red"])
    server.must("tenant", "set", "red", "memory=1GiB")
    assert server.config.read_text() == before.replace('"256MiB"', '"1GiB"')
    refused = server.ask("tenant", "set", "red", "memory=lots")
    assert refused.returncode != 0
    assert "lots" in refused.stderr
    assert client.total() == 1024 * MiB
    server.must("tenant", "remove", "red")
    assert "tenants.red" not in server.config.read_text()
    client.must("verify")


def test_edited_file_is_taken_live_and_a_bad_one_is_not(server, admitted):
    client = admitted(server.addresses["red"])
    client.must("allocate", 200 * MiB)
    server.write_config("\ufeff" + TWO_TENANTS.replace("256MiB", "1 gb").replace("\n", "\r\n"))
    eventually(lambda: client.total() == 1024 * MiB, "the file is read again")

    for text, cause in [
        (TWO_TENANTS.replace("memory", "memroy"), "gpumux.toml:4: unknown key 'memroy'"),
        ("", "empty"),
    ]:
        server.write_config(text)
        server.signal(signal.SIGHUP)
        eventually(lambda cause=cause: cause in (server.report()["config"]["error"] or ""), "the cause is reported")
        assert cause in server.must("status")
        assert cause in server.stderr
        assert admitted(server.addresses["red"]).total() == 1024 * MiB

    server.write_config(TWO_TENANTS)
    server.signal(signal.SIGHUP)
    eventually(lambda: client.total() == 256 * MiB, "the mended file is in force")
    assert server.report()["config"]["error"] is None
    client.must("verify")


def test_server_does_not_start_with_a_bad_file(tmp_path):
    file = tmp_path / "gpumux.toml"
    file.write_text('[default]\n\nmemory = "4 gigs"\n')
    options = ["--config", file, "--device", "sim", "--listen", f"unix:{tmp_path}/s"]
    result = run([GPUMUX, "serve", *options], inherited())
    assert result.returncode != 0
    assert f"{file}:3: " in result.stderr
    assert "4 gigs" in result.stderr


@pytest.mark.parametrize("line", ["devices = [3]", 'listeners = ["unix:/absent"]'])
def test_what_only_the_server_can_check_has_its_line_too(line, own_server):
    wrong = f"[tenants.a]\nshare = 5\n{line}\n"
    with Server(config=wrong) as refused:
        assert refused.finish() != 0
        assert f" {refused.config}:3: [tenants.a] {line.split()[0]}" in refused.stderr
        assert refused.stderr.count(str(refused.config)) == 1
    server = own_server(config="version = 1\n")
    server.write_config(wrong)
    server.says(re.escape(f"in force: {server.config}:3: [tenants.a]"))
