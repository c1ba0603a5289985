"""The chart's server and plugin on a node with a real kubelet. Podman runs what that kubelet asks its runtime for."""

import contextlib
import copy
import http.client
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from cluster import PODS, example, must, pod_of, render
from containers import Podman, Root
from network import keygen
from rig import GPUMUX, LIMIT, OUT_OF_MEMORY, GiB, Holder, MiB, Process, eventually, run
from runtime import Runtime

RESOURCE = "gpumux.io/memory"
RUNTIME = "/run/runtime.sock"
OPERATOR = "--server=unix:/run/gpumux/gpumux.sock"
# Beside the overheads of two containers, each card has four units.
SETTINGS = {"devices": ["sim:5GiB", "sim:5GiB"], "overhead": "512MiB", "spares": 0}
UNITS = 8


class Node:
    """Runs the commands of the chart's pods. Their hostPath volumes are at the node's own paths already."""

    def __init__(self, cluster, folder, keep):
        self.cluster, self.folder, self.keep = cluster, folder, keep
        self.server_key, self.client_key = keygen(folder / "server.key"), keygen(folder / "client.key")
        self.podman = keep(Podman(folder, private=["/dev/shm"]))
        self.root = Root(folder / "root")
        self.configure()
        self.runtime = keep(Runtime(RUNTIME))
        cluster.hide_kernel_settings()
        # The plugin starts first, and has to wait for both.
        self.start_plugin()
        self.kubelet = cluster.start_kubelet(RUNTIME)
        self.start_server()

    def configure(self, **rules):
        values = {
            "server": {"settings": SETTINGS},
            "tenants": {"pods": rules, "far": {"keys": [self.client_key]}},
            "network": {"enabled": True, "keySecret": "gpumux-server"},
            "plugin": {"containersPerGpu": 2, "cdiDir": str(self.podman.devices)},
        }
        objects = render(self.folder, values)
        self.pods = {name: pod_of(objects["DaemonSet", f"gpumux-{name}"]) for name in ("server", "device-plugin")}
        (self.folder / "draft").write_text(self.outside(objects["ConfigMap", "gpumux"]["data"]["gpumux.toml"]))
        (self.folder / "draft").replace(self.folder / "gpumux.toml")

    def outside(self, text):
        return re.sub("/etc/gpumux(-key)?", str(self.folder), text)

    def start(self, name):
        (container,) = self.pods[name]["containers"]
        variables = {"PATH": f"{GPUMUX.parent}:{Path(sys.executable).parent}", "XDG_CACHE_HOME": "/var/lib/cache"}
        command = [*map(self.outside, container["command"]), *container.get("args", [])]
        return self.keep(Process(command, variables | {"PYTHONPATH": os.environ["PYTHONPATH"]}))

    def start_server(self):
        self.server = self.start("server")

    def start_plugin(self):
        self.plugin = self.start("device-plugin")

    def probe(self, kind):
        (container,) = self.pods["server"]["containers"]
        asked = container[f"{kind}Probe"]["httpGet"]
        (port,) = (each["containerPort"] for each in container["ports"] if each["name"] == asked["port"])
        with contextlib.closing(http.client.HTTPConnection("192.0.2.1", port, timeout=LIMIT)) as connection:
            connection.request("GET", asked["path"])
            return connection.getresponse().status

    def until(self, condition, what):
        def look():
            if self.kubelet.popen.poll() is not None:
                self.kubelet.fail("ended")
            return condition()

        try:
            return eventually(look, what, LIMIT)
        except pytest.fail.Exception:
            print(*(each.stderr[-3000:] for each in (self.kubelet, self.plugin, self.server)), sep="\n\n")
            raise

    def await_units(self, count):
        def allocatable():
            return [
                each["status"]["allocatable"].get(RESOURCE)
                for each in self.cluster.must("GET", "/api/v1/nodes")["items"]
            ]

        self.until(lambda: allocatable() == [str(count)], f"the node has {count} units")

    def create(self, name, units, **spec):
        pod = copy.deepcopy(example("shared.yaml")[0])
        pod["metadata"]["name"] = name
        pod["spec"]["containers"][0]["resources"]["limits"][RESOURCE] = units
        pod["spec"] |= spec
        self.cluster.must("POST", PODS, pod)

    def status(self, name):
        return self.cluster.must("GET", f"{PODS}/{name}")["status"]

    def await_phase(self, name, phase):
        self.until(lambda: self.status(name)["phase"] == phase, f"{name} is {phase}")

    def delete(self, *names):
        for name in names:
            self.cluster.must("DELETE", f"{PODS}/{name}")
        self.until(lambda: all(self.cluster.ask("GET", f"{PODS}/{name}")[0] == 404 for name in names), "they are gone")

    def container_of(self, name, *command):
        self.await_phase(name, "Running")
        variables, devices = self.runtime.asked[name]
        options = [f"--device={device}" for device in devices]
        return self.podman.container(self.root, None, *command, options=options, **variables)


@pytest.fixture(scope="module")
def started(cluster, keep, tmp_path_factory):
    return Node(cluster, tmp_path_factory.mktemp("node"), keep)


@pytest.fixture
def node(started):
    started.await_units(UNITS)
    yield started
    started.podman.remove_containers()
    started.delete(*(pod["metadata"]["name"] for pod in started.cluster.must("GET", PODS)["items"]))


def test_a_limit_places_a_pod_and_is_its_quota(node, cleanup):
    for pod in example("shared.yaml"):
        node.cluster.must("POST", PODS, pod)
    node.create("whole", 4)
    sizes = {"small": GiB, "large": 3 * GiB, "whole": 4 * GiB}
    clients = {name: cleanup(Holder(node.container_of(name, "holder"))) for name in sizes}
    # Both cards are full, overheads included.
    for name, client in clients.items():
        client.must("verify")
        assert client.total() == sizes[name]
        assert client.status("allocate", sizes[name] + 2 * MiB) == OUT_OF_MEMORY
    cards = {name: node.runtime.asked[name][0]["GPUMUX_DEVICE"] for name in sizes}
    assert cards["small"] == cards["large"] != cards["whole"]

    node.create("late", 1)
    node.until(lambda: f"Insufficient {RESOURCE}" in str(node.status("late")), "the scheduler has no room")
    assert clients["small"].finish() == 0
    node.delete("small")
    assert cleanup(Holder(node.container_of("late", "holder"))).total() == GiB


def test_a_pod_that_no_single_card_can_hold_fails_with_the_reason(node):
    node.create("wide", 5)
    node.await_phase("wide", "Failed")
    assert "no single GPU of this node has 5 units; they have 4, 4 free" in node.status("wide")["message"]


def test_a_pod_takes_over_its_init_containers_units(node):
    init = {"name": "init", "image": "debian:12-slim", "resources": {"limits": {RESOURCE: 1}}}
    node.create("staged", 4, initContainers=[init])
    node.await_phase("staged", "Running")
    assert node.runtime.asked["staged"][0]["GPUMUX_MEMORY"] == str(4 * GiB)


def test_units_follow_drains_and_the_tenants_rules(node):
    assert [node.probe(kind) for kind in ("startup", "liveness", "readiness")] == [200, 200, 200]
    must(GPUMUX, "drain", OPERATOR, "--device=1")
    node.await_units(4)
    must(GPUMUX, "drain", OPERATOR)
    node.await_units(0)
    assert (node.probe("liveness"), node.probe("readiness")) == (200, 503)
    must(GPUMUX, "drain", OPERATOR, "--cancel")
    node.configure(memory="3GiB", devices=[1])
    node.await_units(3)
    # Of 3.75 GiB, two containers' overheads take one.
    node.configure(memory="75%", devices=[1])
    node.await_units(2)
    node.configure()


def test_the_server_the_kubelet_and_the_plugin_may_each_restart(node):
    node.create("old", 4)
    node.await_phase("old", "Running")
    node.server.signal(signal.SIGTERM)
    node.server.finish()
    node.await_units(0)
    node.start_server()
    node.await_units(UNITS)

    node.kubelet.close()
    node.kubelet = node.cluster.start_kubelet(RUNTIME)
    node.until(lambda: node.plugin.stderr.count("registered") >= 2, "the plugin registers again")
    node.plugin.signal(signal.SIGTERM)
    assert node.plugin.finish() == 0
    node.await_units(0)
    node.start_plugin()
    node.until(lambda: "registered" in node.plugin.stderr, "the new plugin registers")
    node.await_units(UNITS)

    node.create("new", 4)
    for name in ("old", "new"):
        assert "10000 of 10000" in must(*node.container_of(name, "vector-add"))
    assert node.runtime.asked["old"][0]["GPUMUX_DEVICE"] != node.runtime.asked["new"][0]["GPUMUX_DEVICE"]


def test_the_remote_example_reaches_the_charts_listener(node):
    ((container,),) = (pod["spec"]["containers"] for pod in example("remote.yaml"))
    variables = {"GPUMUX_SERVER": f"tcp://{node.server_key}@192.0.2.1:7400", "GPUMUX_KEY": f"{node.folder}/client.key"}
    assert {each["name"] for each in container["env"]} == {*variables}
    # As the Secret's volume has it.
    (node.folder / "client.key").chmod(0o440)
    done = run(container["command"], variables | {"PATH": str(GPUMUX.parent)})
    assert (done.returncode, "2048" in done.stdout) == (0, True), done.stdout + done.stderr
