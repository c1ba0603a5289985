"""The sharing benchmark's arithmetic, on made-up counts, and what it makes of loads and rows that misbehave."""

import argparse
import os

import pytest

import sharing_rows
import suite
from loads import LEAD, Command, Window, started
from processes import BenchError
from sharing_figures import MIB, Figure, ledger_error, p99, part_of, totals
from sharing_rig import Rig
from sharing_rows import LONG, TINY


def test_only_the_common_window_counts():
    # Each is fast while it is alone: the first until 10.2 s, and the second after 12.4 s.
    early = {"times": [10, 10.2, 12.4], "counts": [0, 200, 860]}
    late = {"times": [10.2, 12.4, 13], "counts": [0, 1540, 2140]}
    window = Window.common_to([early, late], seconds=2)
    assert (window.start, window.end) == pytest.approx((10.2 + LEAD, 12 + LEAD))
    assert window.rates() == pytest.approx([300, 700])


def test_a_step_across_an_edge_counts_in_part():
    assert Window(0.5, 2, [{"times": [0, 1, 5], "counts": [0, 1, 2]}]).rates() == pytest.approx([0.75 / 1.5])


def test_clients_that_hardly_overlap_are_not_judged():
    with pytest.raises(BenchError, match=r"started 1\.50 s apart"):
        Window.common_to([{"times": [0, 3]}, {"times": [1.5, 4]}], seconds=2)


def test_a_request_that_outlasts_the_window_counts():
    reply = {"request_starts": [0.5, 1.1, 1.9, 7], "request_seconds": [0.3, 0.01, 5, 0.02]}
    assert Window(1, 2, [reply]).requests(0) == [0.01, 5]


@pytest.mark.parametrize(("count", "expected"), [(1, 1), (100, 99), (101, 100), (250, 248)])
def test_p99(count, expected):
    assert p99(range(count, 0, -1)) == expected


@pytest.mark.parametrize(("rate", "met"), [(279, False), (281, True), (319, True), (321, False)])
def test_a_share_has_two_bounds(rate, met):
    figure = part_of("share", rate, 1000, 30, 2)
    assert figure.met is met
    assert f"{rate / 10} % 28 to 32 {'met' if met else 'MISSED'}" in " ".join(str(figure).split())


def test_totals_weigh_unlike_kernels_alike():
    alone, native = totals([12000, 660], alone=[40000, 1000], native=[20000, 400])
    assert (alone.value, alone.met) == (pytest.approx(96), False)
    assert (native.value, native.met) == (pytest.approx(96 / 90), True)


def test_a_missing_native_run_is_not_a_pass():
    _, native = totals([1], [1], None)
    assert native.met is None
    assert "needs a GPU" in str(native)


@pytest.mark.parametrize(
    ("ledger", "driver", "met"), [(1064, 1000, True), (935, 1000, False), (9801, 10000, True), (10201, 10000, False)]
)
def test_the_ledger_has_the_wider_of_two_margins(ledger, driver, met):
    assert ledger_error("", ledger * MIB, driver * MIB).met is met


class FairRig:
    """Shares hold exactly, and native time-slicing loses a tenth."""

    def alone(self, load):
        return {TINY: 40000, LONG: 1000}[load]

    def through(self, load, terms):
        return self.alone(load) * int(terms.removeprefix("--share ")) / 100

    def rates(self, *rates, length):
        return list(rates)

    def native_rates(self, *loads):
        return [self.alone(load) * {TINY: 0.4, LONG: 0.5}[load] for load in loads]


def test_both_assignments_use_each_loads_own_reference():
    assert [figure.value for figure in sharing_rows.shares(FairRig())] == pytest.approx([30, 70, 100, 1 / 0.9] * 2)


def shell(script, limit=60):
    return Command("the load", ["sh", "-c", script], dict(os.environ), limit)


def test_replies():
    script = "echo sms 4; echo a driver is already; echo; echo ready; read s; echo times 1 $s; echo ready"
    with started(shell(script)) as (client,):
        client.ask("2.5")
        assert (client.first, client.reply()) == ({"sms": [4]}, {"times": [1, 2.5]})


def test_a_load_that_dies_gives_its_cause():
    with started(shell("echo broken >&2; echo ready; exit 3")) as (client,):
        client.ask("1")
        with pytest.raises(BenchError, match=r"^the load ended with status 3; broken$"):
            client.reply()


def test_a_load_that_hangs_is_ended():
    with started(shell("echo pid $$; echo ready; exec sleep 600")) as (client,):
        client.ask("1", seconds=-60)
        with pytest.raises(BenchError, match="was stopped"):
            client.reply()
    assert not os.path.exists(f"/proc/{client.first['pid'][0]:.0f}")


@pytest.mark.parametrize("error", [BenchError("broken"), KeyError("broken")])
def test_a_failed_row_keeps_its_figures(error, tmp_path):
    def row(_):
        yield Figure("first", 1, least=2)
        raise error

    for program in (tmp_path / "bin/gpumux", tmp_path / "bench/bench_load"):
        program.parent.mkdir()
        program.touch()
    result = suite.run_row({"cap": row}, "cap", Rig(argparse.Namespace(build=tmp_path, device="sim", seconds=1)))
    assert "broken" in result["failure"]
    assert suite.summary({"cap": result}).endswith("Missed in: cap. Failed: cap.")
