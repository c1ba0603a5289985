"""The simulated Jetson boards, and the fallbacks that they need, forced on a desktop device."""

import pytest
from cases import command_for, tags
from lodgers import NOT_SUPPORTED, Lodger
from rig import BUDGET, ON_GPU, OUT_OF_MEMORY, GiB, MiB, Server, only_simulated, run
from test_accounting import ROUTES
from test_shares import Load, insist_on_turns, settles, split

SERVERS = {
    # The programs are built by nvcc 13, which has no code for a real Xavier and its driver.
    "xavier": {
        "GPUMUX_SIM_PROFILE": "xavier",
        "GPUMUX_SIM_ARCHITECTURE": "75",
        "GPUMUX_SIM_DRIVER_VERSION": "13000",
        "GPUMUX_FALLBACKS": "old-api",
    },
    "orin": {"GPUMUX_SIM_PROFILE": "orin", "GPUMUX_SIM_DRIVER_VERSION": "13000"},
    "forced": {"GPUMUX_FALLBACKS": "all"},
}
KINDS = [pytest.param(name, marks=[only_simulated] * (name != "forced")) for name in SERVERS]
BOARDS = KINDS[:2]

NEED_A_LATER_API = {
    "calls_go_on_beside_a_waiting_host_node",
    "capture_mixes_with_the_explicit_api",
    "captured_and_built_nodes_stand_in_for_each_other",
    "captured_copy_can_be_changed",
    "changes_affect_only_later_launches",
    "conditional_nodes_loop_and_choose",
    "edges_with_and_without_data",
    "graphs_allocate_and_free",
    "replay_can_free_what_the_last_left",
    "replay_carries_host_memory_across_event_nodes",
    "replay_waits_for_a_value_from_the_cpu",
    "replays_with_many_host_nodes_pile_up",
}
NEED_VIRTUAL_MEMORY = {
    "mappings_join_up_and_alias",
    "processes_share_a_pool",
    "processes_share_memory_and_events",
    "processes_share_physical_memory",
    "reservations_cost_no_memory",
}
# The status with which each ends. Orin has no room for that case's 96 GiB of addresses.
REFUSED = {
    "xavier": dict.fromkeys(NEED_A_LATER_API | NEED_VIRTUAL_MEMORY, NOT_SUPPORTED),
    "orin": {"reservations_cost_no_memory": OUT_OF_MEMORY},
}
REFUSED["forced"] = REFUSED["xavier"]


def matrix():
    for kind, transport in [("xavier", "unix"), ("xavier", "tcp"), ("orin", "unix"), ("forced", "unix")]:
        for case, has in tags().items():
            if case != "upload_flood" and (transport == "unix" or "shared-host-memory" not in has):
                yield pytest.param(kind, transport, case, marks=[only_simulated] * (kind != "forced"))


@pytest.fixture
def board(kind, server_with):
    return server_with(**SERVERS[kind])


@pytest.mark.parametrize(("kind", "transport", "case"), list(matrix()))
def test_a_case_passes_or_is_refused(kind, transport, case, board):
    result = run(command_for("shared", board.addresses[transport], case))
    if status := REFUSED[kind].get(case):
        assert result.returncode == 1 and f"{status}" in result.stderr, result
    else:
        assert result.returncode == 0 and "passed" in result.stdout.splitlines(), result


@pytest.mark.parametrize("mode", [(), ("--pool", "board")], ids=["isolated", "pooled"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_route_is_held_to_the_quota(kind, mode, board, admitted):
    quota = 128 * MiB
    client = admitted(board.addresses["unix"], "--memory", quota, *mode)
    for route in ROUTES:
        if route == "physical" and kind != "orin":
            assert client.status(route, quota // 2) == NOT_SUPPORTED
        elif route != "managed" or not ON_GPU:
            assert client.status(route, 2 * quota) == OUT_OF_MEMORY, route
            client.must(route, quota * 5 // 8)
            assert client.status("allocate", quota // 2) == OUT_OF_MEMORY, route
            client.must("give-back")
    client.must("verify")


@pytest.mark.parametrize("kind", BOARDS)
def test_a_slice_borrows_what_is_free(kind, own_server, cleanup):
    server = own_server(budget="256MiB", **SERVERS[kind])
    client = cleanup(Lodger(server, "--slice", "30%")).take(60, 60)
    assert client.has("quota") < 80 * MiB
    assert client.has("share") == 30
    assert client.is_right()


@pytest.mark.parametrize("kind", BOARDS)
def test_slices_split_the_time(kind, own_server, cleanup):
    server = own_server(**SERVERS[kind])

    def load(*terms):
        return cleanup(Load(*terms))

    insist_on_turns(server, lambda *terms: load(*terms, "--memory", "16MiB"))
    pair = [load(server.addresses["unix"], "--slice", part) for part in ("27%", "63%")]
    settles(lambda: split(*pair), 0.2, 0.38)


@only_simulated
def test_memory_goes_on_beyond_a_small_window(own_server, admitted):
    server = own_server(budget="8GiB", GPUMUX_FALLBACKS="small-window")
    client = admitted(server.addresses["unix"])
    for _ in range(6):
        client.must("plain", GiB)
    assert server.client(client)["used"] > BUDGET
    client.must("verify")


@only_simulated
def test_swap_is_refused_without_virtual_memory():
    with Server(options=["--oversubscribe=swap"], GPUMUX_FALLBACKS="no-virtual-memory") as server:
        assert server.finish() != 0
        server.says("no virtual memory calls")
