"""Fixtures. Each pytest process has one shared server, and tests that change or break one start their own."""

import contextlib
import os

import pytest
from cases import References
from rig import HOLDER, Holder, Server, bare, eventually, tail, under_run

LOGS = pytest.StashKey[list]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call":
        for server, start in item.stash.get(LOGS, []):
            report.sections.append(("server log", tail(server.stderr[start:], 8)))
    return report


def watch_log(request, server):
    request.node.stash.setdefault(LOGS, []).append((server, len(server.stderr)))
    return server


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="session")
def lasting_servers():
    """Gives the server with these settings, and starts it again if a test has brought it down."""
    servers = {}
    with contextlib.ExitStack() as stack:

        def get(**settings):
            key = tuple(settings.items())
            if key not in servers or servers[key].popen.poll() is not None:
                started = stack.enter_context(Server(**settings))
                started.await_listeners()
                servers[key] = started
            return servers[key]

        yield get


@pytest.fixture
def server_with(request, lasting_servers):
    taken = []

    def get(**settings):
        taken.append(watch_log(request, lasting_servers(**settings)))
        return taken[-1]

    yield get
    for server in taken:
        if server.popen.poll() is not None:
            server.fail(f"the daemon ended with status {server.popen.returncode}")


@pytest.fixture
def server(server_with):
    return server_with()


@pytest.fixture
def own_server(request, cleanup):
    def start(**settings):
        started = watch_log(request, cleanup(Server(**settings)))
        started.await_listeners()
        return started

    return start


@pytest.fixture(params=["unix", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def address(server, transport):
    return server.addresses[transport]


@pytest.fixture
def holder(cleanup):
    """Starts a holder: under `gpumux run` if there are options for it."""

    def start(address, *options, **variables):
        if options:
            return cleanup(Holder(under_run(address, HOLDER, options=options, **variables)))
        return cleanup(Holder(bare(address, HOLDER, **variables)))

    return start


@pytest.fixture
def admitted(holder):
    """Starts a holder, and has it compute."""

    def start(address, *options, **variables):
        client = holder(address, *options, **variables)
        client.must("verify")
        return client

    return start


@pytest.fixture
def waiter(holder):
    """Starts a client that has to wait, and owes the answer to its first command."""

    def start(server, *options, through="unix"):
        client = holder(server.addresses[through], "--wait", "forever", *options)
        client.tell("verify")
        eventually(lambda: client.pid in server.queue(), "the client is queued")
        return client

    return start


@pytest.fixture
def fakes(tmp_path):
    return pytest.importorskip("library_rig").Recording(tmp_path)


@pytest.fixture
def client(fakes, own_server, cleanup, transport):
    """Calls libraries, on a server that has their fakes."""
    return cleanup(pytest.importorskip("library_rig").Caller(own_server(**fakes.variables).addresses[transport]))


@pytest.fixture(scope="session")
def references(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    # The folders of pytest-xdist's workers have a parent that belongs to this run.
    return References(folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder)
