"""Tasks, actors and deployments on an 8 and a 24 GiB card, whose workers have no overhead."""

import json
import os
import signal
import urllib.request

import jobs
import pytest
import ray
from checks import await_started, get, quota_of, run_one_too_many
from cluster import RESOURCE, await_empty, cards, serve, unclaimed, until
from network import free_port, keyed_address, keygen
from ray import serve as ray_serve
from rig import LIMIT, GiB

import gpumux_ray


@pytest.fixture(scope="module")
def lasting_server(cluster):
    with serve(8, 24) as server, cluster.nodes(2, server.addresses["unix"]):
        yield server


@pytest.fixture
def server(lasting_server):
    await_empty(lasting_server)
    return lasting_server


def test_each_card_is_a_node(server):
    offered = {node["Labels"]["gpumux.io/device"]: node["Resources"] for node in cards().values()}
    assert [offered[each["uuid"]][RESOURCE] for each in server.report()["devices"]] == [8 * GiB, 24 * GiB]
    assert "GPU" not in ray.cluster_resources()


def test_eight_tasks_run_at_once_and_the_ninth_waits(server, board):
    run_one_too_many(server, board, 4, [2, 6])
    await_empty(server)


def test_an_impossible_request_fails_with_the_reason(server):
    reason = "asked for 25 GiB of GPU memory, but .* runs on one card, and the cluster's largest offers 24 GiB"
    for definition in (jobs.fill, jobs.Keeper):
        with pytest.raises(gpumux_ray.ImpossibleRequest, match=reason):
            definition.options(gpu_memory="25GiB").remote()


def test_tasks_back_to_back_each_get_their_own_quota(server):
    # One node, where Ray could give them the same worker.
    small = {"gpumux.io/device": server.device(0)["uuid"]}
    notes = [get(jobs.fill.options(gpu_memory=size * GiB, label_selector=small).remote()) for size in (2, 6, 8, 2)]
    assert [quota_of(note) for note in notes] == [2, 6, 8, 2]
    assert len({note["pid"] for note in notes}) == 4
    await_empty(server)


@pytest.mark.parametrize("end", ["kill", "cancel"])
def test_the_memory_of_an_ended_task_returns(server, board, end):
    task = jobs.hold.options(gpu_memory="24GiB", max_retries=0).remote(board, "first")
    pid = await_started(board, 1, [task])["first"]["pid"]
    assert server.device(1)["used"] == 24 * GiB
    if end == "kill":
        os.kill(pid, signal.SIGKILL)
    else:
        ray.cancel(task)
    with pytest.raises(ray.exceptions.WorkerCrashedError if end == "kill" else ray.exceptions.TaskCancelledError):
        get(task)
    await_empty(server)


def test_an_actor_keeps_its_quota_until_it_is_killed(server):
    terms = {"env_vars": {"GPUMUX_SHARE": "30"}}
    actor = jobs.Keeper.options(gpu_memory="20GiB", runtime_env=terms).remote()
    assert quota_of(get(actor.fill.remote())) == 20
    (client,) = server.report()["clients"]
    assert (client["device"], client["used"], client["share"]) == (1, 20 * GiB, 30)
    until(lambda: unclaimed() == 12, "Ray counts it")
    successor = jobs.fill.options(gpu_memory="24GiB").remote()
    ray.kill(actor)
    assert quota_of(get(successor)) == 24


def test_a_task_submits_others_which_do_not_inherit_its_quota(server):
    own, child, *plain = get(jobs.delegate.options(runtime_env={"env_vars": {"NOTE": "inherited"}}).remote())
    assert (own, quota_of(child)) == (GiB, 2)
    assert plain == [(None, "inherited"), (None, "own"), (None, "inherited")]


def test_two_small_cards_are_not_one_large_one(cluster, server, board, cleanup, tmp_path):
    twins = cleanup(serve(8, 8, insecure=False, config="version = 1\n"))
    twins.must("tenant", "add", "ray", keygen(tmp_path / "key"))
    # Ray then empties CUDA_VISIBLE_DEVICES for a task without num_gpus, as its older releases do by default.
    emptying = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1", "CUDA_VISIBLE_DEVICES": ""}
    cleanup(cluster.nodes(2, keyed_address(twins), f"--key={tmp_path}/key", "--labels=kind=twin", **emptying))

    run_one_too_many(server, board, 10, [0, 2])
    assert not any(twins.report()["counters"].values())
    # They do take what fits.
    assert quota_of(get(jobs.fill.options(gpu_memory="8GiB", label_selector={"kind": "twin"}).remote())) == 8
    assert twins.report()["counters"]["admitted"] == 1


def test_each_replica_of_a_deployment_has_the_quota(server):
    port = free_port("127.0.0.1")
    ray_serve.start(proxy_location="HeadOnly", http_options={"port": port})
    try:
        deployment = ray_serve.deployment(jobs.Model, num_replicas=2, ray_actor_options=gpumux_ray.options("5GiB"))
        ray_serve.run(deployment.bind())
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=LIMIT) as answer:
            assert quota_of(json.load(answer)) == 5
        assert [(each["quota"], each["used"]) for each in server.report()["clients"]] == [(5 * GiB, 5 * GiB)] * 2
        until(lambda: unclaimed() == 22, "Ray counts them")
    finally:
        ray_serve.shutdown()
    await_empty(server)
