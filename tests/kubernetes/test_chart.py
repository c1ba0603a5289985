"""The Helm chart and the examples, as a real API server judges them."""

import json
import tomllib

import pytest
from cluster import DEPLOY, example, helm, must, pod_of, render

EVERYTHING = {
    "server": {
        "resources": {"limits": {"nvidia.com/gpu": 2, "memory": "64Gi"}},
        "settings": {"budget": "90%", "cache_size": 4 << 30, "pooled": True},
        "drainSeconds": 2_000_000,
    },
    "tenants": {"pods": {"share": 70}, "default": {"clients": 4}, "far": {"keys": ['a"\n<b>']}},
    "pools": {"all": {"tenants": ["pods", "far"]}},
    "network": {"enabled": True, "keySecret": "123"},
    "imagePullSecrets": [{"name": "registry"}],
}


@pytest.fixture(scope="module")
def api(cluster):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "n"}
    cluster.must("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    return cluster


def variables_of(objects):
    return {each["name"] for each in pod_of(objects["DaemonSet", "gpumux-server"])["containers"][0]["env"]}


def test_helm_installs_upgrades_and_removes_it(api):
    release = ["gpumux", f"--kubeconfig={api.access}"]
    must("helm", "lint", "--strict", DEPLOY / "chart")
    must("helm", "install", *release, DEPLOY / "chart")
    must("helm", "upgrade", *release, DEPLOY / "chart", "--set=server.image=newer,tenants.pods.memory=50%")
    server = api.must("GET", "/apis/apps/v1/namespaces/default/daemonsets/gpumux-server")
    (container,) = pod_of(server)["containers"]
    assert (server["spec"]["updateStrategy"]["type"], container["image"]) == ("OnDelete", "newer")
    must("helm", "uninstall", *release)
    assert not api.must("GET", "/apis/apps/v1/daemonsets")["items"]


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["default", "everything"])
def test_its_objects_and_their_pods_are_valid(api, tmp_path, values):
    objects = render(tmp_path, values)
    assert [kind for kind, _ in sorted(objects)] == ["ConfigMap", "DaemonSet", "DaemonSet", *["Service"] * bool(values)]
    for (kind, name), item in objects.items():
        api.validate(item)
        if kind == "DaemonSet":
            api.validate({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_of(item)})
    # That variable would take the place of the choice that NVIDIA's plugin makes.
    assert ("NVIDIA_VISIBLE_DEVICES" in variables_of(objects)) == (not values)


def test_values_reach_the_file_with_their_types(tmp_path):
    config = tomllib.loads(render(tmp_path, EVERYTHING)["ConfigMap", "gpumux"]["data"]["gpumux.toml"])
    settings = EVERYTHING["server"]["settings"]
    assert json.dumps({key: config["server"][key] for key in settings}) == json.dumps(settings)
    assert (config["default"], config["pools"]) == ({"clients": 4}, EVERYTHING["pools"])
    assert config["tenants"]["far"] == EVERYTHING["tenants"]["far"]


def test_tables_may_be_left_empty(tmp_path):
    emptied = {"server": {"resources": None, "settings": None}, "tenants": None, "pools": None}
    assert render(tmp_path, emptied | {"plugin": {"resources": None}}) == render(tmp_path, {})


def test_the_examples_need_no_host_path_or_privilege(api):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    api.must("POST", "/api/v1/namespaces", {"metadata": {"name": "baseline", "labels": labels}})
    pods = [*example("shared.yaml"), *example("remote.yaml")]
    assert [api.validate(pod, "baseline")["metadata"]["name"] for pod in pods] == ["small", "large", "remote"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"network": {"enabled": True}}, "network.keySecret"),
        ({"plugin": {"unitMiB": 1}}, "unitMiB"),
        ({"plugin": {"unit": 1024}}, "unit"),
        ({"tenants": {"a]b": {}}}, "a]b"),
        ({"server": {"settings": {"listen": []}}}, "server.settings.listen"),
    ],
)
def test_bad_values_are_named(tmp_path, values, cause):
    done = helm(tmp_path, values)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
