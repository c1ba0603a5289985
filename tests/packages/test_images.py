"""The Dockerfiles, built by Podman, and the compose example, run by Docker Compose against its API."""

import functools
import json
import shutil

import commands
import pytest
from commands import MATCHES
from containers import Podman
from rig import LIMIT, SOURCE, Process, eventually

EXAMPLE = SOURCE / "deploy/containers"
PLUGIN = SOURCE / "deploy/kubernetes"
BASE = "localhost/base"
# In place of the python image, with the wheels that pip would download.
PYTHON_BASE = f"""
FROM {BASE}
COPY . /opt/python
ENV PATH=/opt/python/bin:/usr/bin:/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/opt/python/wheels
"""
SLOW = 600
must = functools.partial(commands.must, seconds=SLOW)


def from_conda_forge(prefix, *packages):
    channel = ["--override-channels", "--channel", "conda-forge"]
    must("micromamba", "create", "--quiet", "--yes", *channel, "--prefix", prefix, *packages)


def build(podman, tag, context, *options):
    how = ["--format=docker", "--layers=false", "--network=none", "--pull=never"]
    must(*podman.command("build", *how, f"--tag={tag}", *options, context))


@pytest.fixture(scope="module")
def docker_compose():
    prefix = SOURCE / ".deps/compose"
    if not (prefix / "bin/docker-compose").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        from_conda_forge(prefix, "docker-compose=5.5")
    return prefix / "bin/docker-compose"


@pytest.fixture
def podman(scratch, bootstrapping, release, tmp_path):
    """It has both images, under the names that Docker would give them."""
    assert bootstrapping.finish(SLOW) == 0, bootstrapping.stderr
    with Podman(tmp_path) as podman:
        try:
            must("tar", "-C", scratch / "debian", "--exclude=./usr/share/*/*", "-cf", tmp_path / "base.tar", ".")
            must(*podman.command("import", tmp_path / "base.tar", BASE))
            for part in ("server", "client"):
                options = [f"--file={EXAMPLE}/Dockerfile.{part}", f"--build-arg=BASE={BASE}"]
                build(podman, f"docker.io/library/gpumux-{part}:0.1.0", release.packages, *options)
            yield podman
        finally:
            podman.remove_containers()


def test_the_compose_example_splits_a_card(podman, docker_compose, programs, tmp_path):
    def inside(service, *command):
        return podman.command("exec", f"gpumux-{service}-1", *command)

    socket = tmp_path / "api.sock"
    extra = tmp_path / "programs.yaml"
    extra.write_text(
        json.dumps({"services": {name: {"volumes": [f"{programs}:/mnt:ro"]} for name in ("small", "large")}})
    )
    files = [f"--file={file}" for file in (EXAMPLE / "compose.yaml", EXAMPLE / "compose.sim.yaml", extra)]
    compose = ["env", "-i", f"HOME={tmp_path}", f"DOCKER_HOST=unix://{socket}", docker_compose, *files]
    with Process(podman.command("system", "service", "--time=0", f"unix://{socket}")):
        eventually(socket.exists, "Podman listens", LIMIT)
        must(*compose, "up", "--detach", "--pull=never")
        for service in ("small", "large"):
            eventually(lambda s=service: "MiB" in must(*compose, "logs", s), "nvidia-smi has run", LIMIT)
            for program in ("static", "shared"):
                assert MATCHES in must(*inside(service, f"/mnt/{program}"))
        query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        small, large = (int(must(*inside(service, *query))) for service in ("small", "large"))
        assert 0.35 < small / large < 0.45
        must(*podman.command("healthcheck", "run", "gpumux-server-1"))

        # The server is gone well before the engine would kill it.
        must(*compose, "stop", "--timeout=0", "small", "large")
        must(*compose, "stop", "server")
        assert must(*podman.command("inspect", "--format={{.State.ExitCode}}", "gpumux-server-1")) == "0\n"


def test_the_device_plugins_image_starts_and_gives_the_node_a_client(podman, tmp_path):
    python, node = tmp_path / "python", tmp_path / "node"
    node.mkdir()
    from_conda_forge(python, "python=3.11", "pip")
    wanted = ["--no-deps", f"--requirement={PLUGIN}/requirements.txt", f"--dest={python}/wheels"]
    must(python / "bin/python3", "-m", "pip", "download", "--quiet", *wanted)
    (python / "Dockerfile").write_text(PYTHON_BASE)
    build(podman, "localhost/python", python)
    build(podman, "localhost/plugin", PLUGIN, "--build-arg=BASE=localhost/python")

    volume = f"--volume={node}:/var/lib/gpumux/client"
    with Process(podman.command("run", "--network=none", volume, "localhost/plugin")) as plugin:
        eventually(lambda: "no server at" in plugin.stderr, "the plugin waits for the server", LIMIT)
    (copy,) = node.iterdir()
    assert must(copy / "bin/gpumux", "--version").startswith("gpumux ")
    assert (copy / "lib/gpumux/libcuda.so.1").is_file()
