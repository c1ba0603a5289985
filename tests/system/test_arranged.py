"""Cases that need a particular server, or a build of their own."""

import re

import pytest
from cases import require_pass
from rig import ON_GPU, PROGRAMS, only_simulated, run, under_run


def passes(address, *case, options=(), **variables):
    result = run(under_run(address, PROGRAMS / "arranged", *case, options=options, **variables))
    require_pass(result.returncode, result.stdout, result.stderr)
    return result


@pytest.mark.parametrize("case", ["attributes_tell_the_truth", "limits_are_refused_at_once"])
def test_case(case, address):
    passes(address, case)


def test_spilling_waits_for_no_stream(server):
    options = "--memory", "32MiB", "--spill", "unlimited"
    assert "has spilled" in passes(server.addresses["unix"], "spilling_waits_for_no_stream", options=options).stderr


@only_simulated
def test_managed_variables(address):
    passes(address, "managed_variables")


@only_simulated
@pytest.mark.parametrize("options", [("--gpus", "2"), ("--device", "2,0")])
def test_two_devices(options, transport, server_with):
    passes(server_with(devices=("sim", "sim", "sim")).addresses[transport], "two_devices", options=options)


@pytest.mark.parametrize("count", ["0", "two", "-1", ""])
def test_bad_device_count_is_named(count, server):
    result = run(under_run(server.addresses["unix"], "true", options=("--gpus", count)))
    assert result.returncode == 2
    assert "--gpus" in result.stderr


def test_other_tenant_is_refused(server, transport):
    other = server.addresses["tcp" if transport == "unix" else "unix"]
    assert "tenant" in passes(server.addresses[transport], "other_tenant_is_refused", OTHER_SERVER=other).stderr


def test_quota_covers_every_route(address):
    passes(address, "quota_covers_every_route", options=("--memory", "64MiB"))


@pytest.mark.parametrize(("switch", "output"), [("", "EFAULT"), ("page-faults", "hi!")])
def test_system_calls_need_the_switch(switch, output, address):
    assert passes(address, "system_call_reads_large_managed_memory", GPUMUX_DISABLE=switch).stdout.split()[0] == output


def test_capturing_and_instantiating_take_two_round_trips(address):
    def waits(launches):
        table = passes(address, "capture_launches", launches, GPUMUX_STATS="1").stderr
        return {name: int(count) for name, count in re.findall(r"gpumux-stats (\w+) +\d+ +(\d+)", table)}

    one, thousand = waits(1), waits(1000)
    assert thousand["cudaLaunchKernel"] == one["cudaLaunchKernel"]
    assert sum(count for name, count in thousand.items() if "Capture" in name or "Graph" in name) == 2


def test_dynamic_parallelism(address):
    result = run(under_run(address, PROGRAMS / "nested-launch"))
    assert result.stdout == ("cudaSuccess 31\n" if ON_GPU else "cudaErrorNoKernelImageForDevice 0\n"), result.stderr
