"""Programs and frameworks built for CUDA 11 and 12."""

import re
import tomllib
from pathlib import Path

import pytest
from rig import (
    BUILD,
    LIBRARIES,
    PROGRAMS,
    bare,
    cli,
    inherited,
    only_on_gpu,
    only_simulated,
    run,
    under_run,
)

IMPORTS = tomllib.loads(Path(__file__).with_name("pytorch_imports.toml").read_text())


def program(major, runtime="static"):
    path = PROGRAMS / f"cuda{major}-{runtime}"
    if not path.exists():
        pytest.skip(f"the build has no nvcc {major}")
    return path


def require_pass(major, result):
    assert (result.returncode, result.stdout, result.stderr) == (0, f"passed with CUDA {major}\n", "")


@pytest.mark.parametrize("major", [11, 12, 13])
def test_each_runtime(major, address):
    require_pass(major, run(bare(address, program(major, "shared"), "managed")))
    require_pass(major, run(under_run(address, program(major), "managed")))


@only_on_gpu
@pytest.mark.parametrize("major", [11, 12, 13])
def test_on_nvidia_driver(major):
    require_pass(major, run([str(program(major))], inherited()))


@only_simulated
@pytest.mark.parametrize(("board", "major"), [("xavier", 11), ("orin", 11), ("orin", 12)])
def test_a_board_runs_what_its_toolkit_built(board, major, transport, server_with):
    address = server_with(GPUMUX_SIM_PROFILE=board).addresses[transport]
    require_pass(major, run(under_run(address, program(major), "managed")))


@only_simulated
@pytest.mark.parametrize(("board", "driver", "major"), [("xavier", "11.4", 12), ("orin", "12.6", 13)])
def test_a_runtime_newer_than_the_driver_is_refused(board, driver, major, server_with):
    result = run(under_run(server_with(GPUMUX_SIM_PROFILE=board).addresses["unix"], program(major)))
    assert result.returncode == 1 and "cudaErrorInsufficientDriver" in result.stdout
    assert f"it is from CUDA {major}, and the server's driver is for {driver}" in result.stderr


@only_simulated
def test_the_advice_when_no_image_fits(server_with):
    result = run(under_run(server_with(GPUMUX_SIM_ARCHITECTURE="72").addresses["unix"], program(13)))
    assert result.returncode == 1 and "cudaErrorNoKernelImageForDevice" in result.stdout
    for part in ("server's sm_72", "compute_75", "sm_90", "CUDA 11 or 12", "-gencode arch=compute_72,code=sm_72"):
        assert part in result.stderr


@pytest.mark.parametrize("runtime", ["shared", "static"])
@pytest.mark.parametrize("major", [11, 12])
def test_doctor_accepts_them(major, runtime):
    result = run(cli("doctor", program(major, runtime)))
    assert result.returncode == 0 and "all that it links is there" in result.stdout, result


@pytest.mark.parametrize("soname", IMPORTS)
def test_what_pytorch_imports_is_forwarded(soname):
    wanted = set(IMPORTS[soname].split())
    exported = run(["nm", "-D", "--defined-only", str(LIBRARIES / soname)]).stdout.split()
    assert {f"{name}@@{soname}" for name in wanted} <= set(exported)
    pages = "".join(page.read_text() for page in (BUILD / "generated").rglob("coverage.md"))
    if pages:
        section = pages.partition(f"## {soname}\n")[2].partition("\n#")[0]
        assert section and not [name for name in wanted if f"`{name}` | unsupported" in section]


@only_simulated
def test_doctor_names_the_libraries_that_suit_an_older_driver(server_with, tmp_path):
    program(11)
    server = server_with(GPUMUX_SIM_PROFILE="xavier", GPUMUX_LIBRARY_PATH=str(tmp_path))
    found = server.must("doctor").partition("server libraries")[2]
    assert "libcublas.so.11: no" in found and "libcublas.so.13" not in found
    packages = re.findall(r"pip install ([\w-]+)", found)
    assert "nvidia-curand-cu11" in packages and all(each.endswith("-cu11") for each in packages)
