import collections
import contextlib
import gc
import itertools
import os
import signal

import pytest
import structlog
from cluster import Cluster, Schemas
from hypothesis import Phase, settings
from system import System

from wsr_mq import QueueManager
from wsr_mq.testing import VirtualClock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.explicit, Phase.generate])

# A shell's background job starts with SIGINT ignored, and would pass that on to the tests' processes.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A test that runs on both databases is slow on PostgreSQL, unless its id starts with one of these.
POSTGRES_SMOKE = (
    "tests/ledger/test_admission.py",
    "tests/ledger/test_order.py",
    "tests/delivery/test_session.py",
    "tests/hcsc/test_calls.py",
    "tests/test_promises.py",
)

# The tests here have many costly cases. Of each test, all cases but the first and the last are slow.
SAMPLED = (
    "tests/aio/test_cancelling.py",
    "tests/cli/test_changing.py",
    "tests/cli/test_command.py",
    "tests/cli/test_mending.py",
    "tests/cli/test_tracing.py",
    "tests/console/",
    "tests/delivery/test_containment.py",
    "tests/delivery/test_flow.py",
    "tests/delivery/test_idle_cost.py",
    "tests/delivery/test_isolation.py",
    "tests/delivery/test_listener.py",
    "tests/delivery/test_session.py",
    "tests/diagnosis/test_diagnose.py",
    "tests/hcsc/",
    "tests/ledger/test_admission.py",
    "tests/ledger/test_operations.py",
    "tests/ledger/test_order.py",
    "tests/ledger/test_queues.py",
    "tests/ledger/test_schedules.py",
    "tests/ledger/test_time.py",
    "tests/ledger/test_tools.py",
    "tests/ledger/test_undeliverable.py",
    "tests/model/test_limits.py",
    "tests/model/test_message.py",
    "tests/model/test_selector.py",
    "tests/postgres/test_open_transactions.py",
    "tests/postgres/test_sharing.py",
    "tests/scenarios/test_damage.py",
    "tests/scenarios/test_meshes.py",
    "tests/store/test_enlisting.py",
    "tests/test_leaks.py",
    "tests/test_logging.py",
    "tests/testing/test_audit.py",
    "tests/testing/test_flow.py",
    "tests/testing/test_paced_flow.py",
    "tests/testing/test_simulation.py",
    "tests/transfer/test_arrival.py",
    "tests/transfer/test_pacing.py",
    "tests/transfer/test_transfer.py",
    "tests/wire/",
)


def mark_middle_cases_slow(items):
    cases = collections.defaultdict(list)
    for item in items:
        if item.nodeid.startswith(SAMPLED) and not item.get_closest_marker("slow"):
            cases[item.path, item.originalname].append(item)
    for of_one_test in cases.values():
        for item in of_one_test[1:-1]:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_postgres = any(isinstance(value, str) and value == "postgres" for value in parameters)
        if on_postgres and not item.nodeid.startswith(POSTGRES_SMOKE):
            item.add_marker(pytest.mark.slow)
        if os.name == "nt" and (needs := item.get_closest_marker("posix")):
            item.add_marker(pytest.mark.skip(f"needs POSIX: {needs.args[0]}"))
    mark_middle_cases_slow(items)


@pytest.fixture(scope="session")
def postgres_url():
    """WSR_MQ_TEST_POSTGRES, or else a new cluster. The tests touch only schemas that they make."""
    if os.name == "nt":
        pytest.skip("needs POSIX: PostgreSQL")
    if url := os.environ.get("WSR_MQ_TEST_POSTGRES"):
        yield url
    else:
        with contextlib.closing(Cluster("fsync=off", "max_connections=300")) as cluster:
            yield cluster.url


@pytest.fixture(scope="session")
def schemas(postgres_url):
    with contextlib.closing(Schemas(postgres_url)) as schemas:
        yield schemas


@pytest.fixture
def new_schema(schemas):
    yield schemas.take
    schemas.recycle()


@pytest.fixture
def new_file(tmp_path):
    numbers = itertools.count()
    return lambda: str(tmp_path / f"store{next(numbers)}.db")


@pytest.fixture(params=["sqlite", "postgres"])
def new_store(request):
    """Makes the location of an empty store, which other processes can open too."""
    return request.getfixturevalue("new_file" if request.param == "sqlite" else "new_schema")


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def no_collector():
    """For a test that traces the library's calls, into which the collector would put finalizers."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def open_manager(new_store):
    """Opens a manager, on the real clock and a new store unless told otherwise, and closes it afterwards."""
    managers = []

    def open_manager(name="main", store=None, **options):
        managers.append(QueueManager(name, store or new_store(), **options))
        return managers[-1]

    yield open_manager
    for manager in managers:
        manager.close()


@pytest.fixture
def qm(open_manager, store, clock):
    """The manager "main" on `store` and `clock`."""
    return open_manager("main", store, clock=clock)


@pytest.fixture
def connect():
    """Joins two managers the way that an application would."""
    return lambda sender, receiver: sender.connect(receiver.name, receiver)


@pytest.fixture
def system(open_manager, clock, connect):
    return System(open_manager, clock, connect)


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as lines:
        yield lines


@pytest.fixture
def unconfigured_structlog():
    """`capture_logs` leaves it marked as configured. Unmarked, lines go to `logging`, and so to `caplog`."""
    before = structlog.get_config()
    structlog.reset_defaults()
    yield
    structlog.configure(**before)
