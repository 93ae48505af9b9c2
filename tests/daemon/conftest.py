import pytest

from tests.daemons import Daemon, predicted
from tests.support import write_storm


def _starter(tmp_path_factory, request):
    daemons = []

    def start(bundle=None, state=None, wait=True, **options):
        bundle = bundle or request.getfixturevalue("cyclone_bundle")
        daemons.append(Daemon(bundle, state or tmp_path_factory.mktemp("daemon") / "state", **options))
        return daemons[-1].wait_until_ready() if wait else daemons[-1]

    yield start
    for daemon in daemons:
        daemon.kill()
    for daemon in daemons:
        assert "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def start_daemon(tmp_path_factory, request):
    """Starts real daemons on free ports, with `Daemon`'s options, and kills them after the test."""
    yield from _starter(tmp_path_factory, request)


@pytest.fixture(scope="module")
def start_module_daemon(tmp_path_factory, request):
    """`start_daemon`, for daemons that a module's tests share."""
    yield from _starter(tmp_path_factory, request)


@pytest.fixture(scope="session")
def storm(tmp_path_factory):
    """Twelve observations of one storm, oldest first. Copy them; the daemon takes what it is given."""
    return write_storm(tmp_path_factory.mktemp("storm"), count=12)


@pytest.fixture(scope="session")
def storm_results(storm, cyclone_bundle):
    return predicted(cyclone_bundle, storm[0].parent)
