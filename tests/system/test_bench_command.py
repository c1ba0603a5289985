"""gpumux bench against a live server, and natively. Nothing here depends on how fast anything is."""

import json
import re
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest
from network import keyed_address, keygen
from rig import (
    BUILD,
    GPUMUX,
    LIBRARIES,
    ON_GPU,
    GiB,
    MiB,
    Process,
    cli,
    eventually,
    inherited,
    only_simulated,
    process_fields,
    run,
)

SHORT = ["--duration", "20ms"]
SMALL = ["--sizes", "4KiB,1MiB", "--clients", "1,3", *SHORT]
SVG = "{http://www.w3.org/2000/svg}"


def bench(address, *options, **variables):
    return run(cli("bench", "--server", address, *options, **variables))


def figures(result, status=0):
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def outcomes(rows, *keys):
    return [tuple(row[key] for key in (*keys, "outcome")) for row in rows]


def chart_text(path):
    return [element.text for element in ElementTree.parse(path).iter(SVG + "text")]


@pytest.fixture(scope="module")
def native_run(tmp_path_factory):
    """Without a GPU, the simulated driver stands where NVIDIA's would be."""
    folder = tmp_path_factory.mktemp("native")
    (folder / "libcuda.so.1").symlink_to(BUILD / "libexec/gpumux/libgpumux_sim.so")
    variables = {} if ON_GPU else {"LD_LIBRARY_PATH": str(folder), "GPUMUX_SIM_DEVICES": str(GiB)}
    result = run([str(GPUMUX), "bench", "--native", *SMALL, "--save", str(folder / "run.json")], inherited(**variables))
    assert result.returncode == 0, result.stderr
    return folder / "run.json"


@only_simulated
def test_it_runs_on_the_oldest_board(server_with):
    found = figures(bench(server_with(GPUMUX_SIM_PROFILE="xavier").addresses["unix"], *SMALL, "--json"))
    assert outcomes(found["clients"], "mode", "clients")[0] == ("isolated", 1, "measured")


def test_every_row_is_measured(server, address):
    result = bench(address, *SMALL, "--json")
    found = figures(result)
    assert (found["native"], found["device"]) == (False, server.device()["name"])
    assert outcomes(found["transfers"], "memory", "direction", "size") == [
        (memory, direction, size, "measured")
        for memory in ("pageable", "pinned")
        for direction in ("up", "down")
        for size in (4096, MiB)
    ]
    assert outcomes(found["clients"], "mode", "clients") == [
        (mode, count, "measured") for mode in ("isolated", "pooled") for count in (1, 3)
    ]
    for row in found["transfers"] + found["clients"]:
        assert 0 < row["p50"] <= row["p99"]
        assert min(row["throughput"], row["samples"]) > 0
    for row in found["clients"]:
        each = row["each"]
        assert len(each) == row["clients"] <= row["samples"]
        assert row["fairness"] == pytest.approx(sum(each) ** 2 / len(each) / sum(rate**2 for rate in each))
    assert [line.split()[0] for line in result.stderr.splitlines()] == [f"[{step}/8]" for step in range(1, 9)]


def test_it_compares_with_a_native_run_in_each_form(server, native_run, tmp_path):
    native = json.loads(native_run.read_text())
    assert outcomes(native["clients"], "mode", "clients") == [("isolated", 1, "measured"), ("isolated", 3, "measured")]
    native["device"] = "<a & b>\x1b[2J\uffff"
    (tmp_path / "native.json").write_text(json.dumps(native))
    files = [f"--compare={tmp_path}/native.json", f"--save={tmp_path}/run.json", f"--chart={tmp_path}/chart.svg"]
    result = bench(server.addresses["unix"], "--sizes=1MiB", "--clients=3,2", *SHORT, *files)
    assert result.returncode == 0, result.stderr

    saved = json.loads((tmp_path / "run.json").read_text())
    assert ["of_native" in row for row in saved["clients"]] == [False, True] * 2
    pairs = [
        *zip(saved["transfers"], native["transfers"][1::2], strict=True),
        (saved["clients"][3], native["clients"][1]),
    ]
    for row, other in pairs:
        assert row["of_native"] == pytest.approx(row["throughput"] / other["throughput"])
        assert row["native"]["p99"] == other["p99"]

    assert "native run on <a & b>?[2J\uffff, which is another kind of device" in result.stdout
    (line,) = (line.split() for line in result.stdout.splitlines() if line.split()[:2] == ["pooled", "3"])
    row = saved["clients"][3]
    assert float(line[2]) == pytest.approx(row["throughput"], rel=0.01)
    assert float(line[3]) == pytest.approx(row["fairness"], abs=0.001)
    assert ("--duration" in line) == (row["samples"] < 15)
    assert float(line[9].removesuffix("%")) == pytest.approx(100 * row["of_native"], rel=0.01)

    assert {"Dashed: a native run on <a & b>?[2J", "1 MiB", "pooled", "native up"} <= {
        *chart_text(tmp_path / "chart.svg")
    }
    marks = [*ElementTree.parse(tmp_path / "chart.svg").iter(SVG + "circle")]
    assert len(marks) == 4 * 4 + 3 * 5
    assert all(0 < float(mark.get("cx")) < 520 and 0 < float(mark.get("cy")) < 330 for mark in marks)


def test_what_the_server_refuses_is_a_row_with_the_reason(own_server, transport, tmp_path):
    server = own_server(config="[default]\nclients = 2\n")
    options = ["--sizes=4KiB,8MiB,9MiB", "--clients=2,3,64", *SHORT, "--json", f"--chart={tmp_path}/chart.svg"]
    found = figures(bench(server.addresses[transport], *options, GPUMUX_MEMORY="4MiB"))
    assert [row["outcome"] for row in found["transfers"] + found["clients"]] == ["measured", "refused", "refused"] * 6
    assert "CUDA_ERROR_OUT_OF_MEMORY" in found["transfers"][1]["reason"]
    for _, refused, untried in (found["clients"][:3], found["clients"][3:]):
        assert re.fullmatch("asked for one more client, .* may have 2 and has no place free", refused["reason"])
        assert untried["reason"] == "not tried, after 3 clients"
    assert any(line.startswith("pooled clients from 3 on, refused") for line in chart_text(tmp_path / "chart.svg"))
    assert not server.report()["clients"]


def test_a_server_that_pools_everyone_has_no_isolated_figures(own_server, tmp_path):
    server = own_server(options=["--pooled"], insecure=False, config="")
    server.must("tenant", "add", "laptop", keygen(tmp_path / "key"))
    result = bench(keyed_address(server), "--key", tmp_path / "key", "--sizes=none", "--clients=2", *SHORT)
    assert result.returncode == 0, result.stderr
    isolated, pooled = result.stdout.splitlines()[-2:]
    assert isolated.endswith("refused: the server puts its clients in a pool (--pooled)")
    assert float(pooled.split()[2]) > 0


@pytest.fixture
def busy(cleanup):
    """Starts a long run, and returns it with the server's rows of its three clients."""

    def start(server, mode, transport="unix"):
        server.await_idle()
        options = ["--sizes=none", "--clients=3", f"--modes={mode}", "--duration=5min", "--json"]
        command = cli("bench", "--server", server.addresses[transport], *options)
        process = cleanup(Process(["env", "--default-signal=INT", *command]))

        def clients():
            rows = server.report()["clients"]
            return len(rows) == 3 and all(row["used"] for row in rows) and rows

        return process, eventually(clients, "the clients are there", 60)

    return start


@pytest.mark.parametrize(
    ("number", "mode", "through", "workers"),
    [(signal.SIGINT, "isolated", "unix", 3), (signal.SIGKILL, "pooled", "tcp", 1)],
)
def test_no_client_outlives_the_command(number, mode, through, workers, server, busy):
    process, clients = busy(server, mode, through)
    assert len({row["worker_pid"] for row in clients}) == workers
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    assert not children.exists() or {*map(int, children.read_text().split())} == {row["pid"] for row in clients}
    process.signal(number)
    assert process.finish() == -number
    eventually(lambda: not any(process_fields(row["pid"]) for row in clients), "the clients have ended")
    server.await_idle()


def test_a_server_that_goes_away_is_a_failed_row(own_server, busy):
    server = own_server() if ON_GPU else own_server(devices=["sim", "sim"])
    process, clients = busy(server, "isolated")
    assert len({row["device"] for row in clients}) == 1
    server.signal(signal.SIGINT)
    assert process.finish() == 1
    (row,) = json.loads(process.stdout)["clients"]
    assert row["outcome"] == "failed"
    assert "server" in row["reason"]


def test_native_does_not_measure_gpumux_itself(server):
    result = run(cli("bench", "--native", *SMALL, LD_LIBRARY_PATH=LIBRARIES, GPUMUX_SERVER=server.addresses["unix"]))
    assert (result.returncode, result.stdout) == (1, "")
    assert "is gpumux's" in result.stderr


def refusal(tmp_path, *options):
    """Bad input is refused before any server is asked."""
    result = run(["env", "-C", tmp_path, *cli("bench", *options, GPUMUX_SERVER="unix:none")])
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--sizes=4KiB,", "--sizes: "),
        ("--sizes=1GiB", "more than 256 MiB"),
        ("--clients=0", "from 1 to 256"),
        ("--clients=2x", "from 1 to 256"),
        ("--modes=both", "neither isolated nor pooled"),
        ("--duration=0", "from 1ms to 10min"),
        ("--duration=soon", "not a time"),
        ("--device=0,1", "one device"),
        ("--sizes=none --clients=none", "nothing to measure"),
        ("--native --server=unix:none", "takes no --server"),
        ("--native --modes=pooled", "has no pools"),
        ("--chart=absent/chart.svg", "cannot write absent/chart.svg"),
        ("--save=.", "the path of a file"),
        ("--save=run.json --compare=./run.json", "named twice"),
        ("--compare=absent.json", "No such file"),
        ("--compare=.", "Is a directory"),
    ],
)
def test_a_bad_option_is_named(options, cause, tmp_path):
    assert cause in refusal(tmp_path, *options.split())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda run: json.dumps(run)[:-9], "not JSON, or is cut short"),
        (lambda _: "[" * 100000 + "]" * 100000, "not a run of `gpumux bench`"),
        (lambda _: " " * 5 * MiB, "too large"),
        (lambda _: {"version": "0.1.0"}, "not a run of `gpumux bench`"),
        (lambda run: run | {"workload": 0}, "another workload"),
        (lambda run: run | {"native": False}, "not a native one"),
        (lambda run: run | {"clients": 7}, '"clients" is not a list'),
        (lambda run: run | {"transfers": [None]}, '"outcome" is not text'),
        (lambda run: run | {"clients": [run["clients"][0] | {"throughput": 0}]}, '"throughput" is not a plausible'),
        (lambda run: run | {"clients": [run["clients"][0] | {"clients": -1}]}, '"clients" is not a whole number'),
        (lambda run: run | {"clients": run["clients"][1:], "transfers": []}, "none of these --sizes or --clients"),
    ],
)
def test_a_bad_native_run_is_refused(change, cause, native_run, tmp_path):
    changed = change(json.loads(native_run.read_text()))
    (tmp_path / "bad.json").write_text(changed if isinstance(changed, str) else json.dumps(changed))
    message = refusal(tmp_path, "--compare=bad.json")
    assert all(part in message for part in ("bad.json", cause, "--native --save"))
