"""Transfers across kills, restarts, restores and refusals."""

import contextlib
import shutil
import signal
import sqlite3

import pytest
from scenarios.tools import fill, size
from support import bodies, drain, eventually
from wire.tools import TOKEN, Fake, address, forward

from wsr_mq import run_until_idle
from wsr_mq.http import serve


@pytest.fixture
def new_store(new_file):
    """These scenarios open files by name, so a run on PostgreSQL would only repeat them."""
    return new_file


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(stack):
    return lambda hub, port=0: stack.enter_context(
        serve(hub, port=port, queues=["in", "out", "missing"], token=TOKEN)
    )


@pytest.fixture(params=["direct", "http"])
def connect(request, start_server):
    """With `lose_answers` the hub takes each request, and the sender hears nothing."""

    def direct(main, hub, lose_answers=False):
        class LosesTheAnswer:
            def accept(self, batch):
                hub.accept(batch)
                raise TimeoutError

        main.connect("hub", LosesTheAnswer() if lose_answers else hub)

    def over_http(main, hub, lose_answers=False):
        url = target = start_server(hub).url
        if lose_answers:
            proxy = Fake(lambda request: forward(request, target) and None)
            request.addfinalizer(proxy.close)
            url = proxy.url
        main.connect("hub", url, token=TOKEN)

    return direct if request.param == "direct" else over_http


@pytest.fixture
def open_both(open_file, path, clock, connect):
    def open_both(clock=clock):
        main, hub = open_file(clock=clock), open_file("hub", f"{path}.hub", clock=clock)
        main.create_transfer_queue("to_hub", manager="hub", queue="in")
        connect(main, hub)
        return main, hub

    return open_both


@pytest.mark.slow
def test_a_message_resent_after_many_others_and_two_restarts_arrives_once(open_both, connect, logs):
    count = size(1200, 100_000)
    main, hub = open_both()
    main.create_transfer_queue("to_hub", manager="hub", queue="in", max_deliveries=1)
    connect(main, hub, lose_answers=True)
    main.send("to_hub", "first")
    run_until_idle(main)
    assert drain(hub, "in") == bodies(main, "DMQ") == ["first"]
    connect(main, hub)
    fill(main, "to_hub", count)
    run_until_idle(main)
    main.close()
    hub.close()
    main, hub = open_both()
    assert main.redrive() == 1
    run_until_idle(main)
    assert (main.depth("to_hub"), main.depth("DMQ"), bodies(hub, "in")) == (0, 0, list(range(count)))


@pytest.mark.parametrize("connect", ["direct"], indirect=True)
@pytest.mark.parametrize("moment", ["before the request", "inside the peer's commit", "before the answer"])
@pytest.mark.slow
def test_a_process_killed_mid_transfer_loses_and_repeats_nothing(open_both, spawn, logs, moment):
    main, hub = open_both(clock=None)
    fill(main, "to_hub", 20, group="g")
    script = """
        qm, hub = open_main(), QueueManager("hub", path + ".hub")

        writes = itertools.count(1)

        def die_at_second_write(frame, event, function):
            if event == "c_return" and function.__name__ == "executemany" and next(writes) == 2:
                die()

        class Fatal:
            def accept(self, batch):
                if sys.argv[2] == "inside the peer's commit":
                    sys.setprofile(die_at_second_write)
                if sys.argv[2] != "before the request":
                    hub.accept(batch)
                die()

        qm.connect("hub", Fatal())
        run_until_idle(qm)
    """
    assert spawn(script, moment).wait(20) == -signal.SIGKILL
    assert (main.depth("to_hub"), hub.depth("in")) == (20, 20 if moment == "before the answer" else 0)
    run_until_idle(main)
    assert (main.depth("to_hub"), bodies(hub, "in")) == (0, list(range(20)))


@pytest.mark.parametrize(
    ("remote", "cause"), [("missing", "InvalidDestinationError"), ("out", "QueueFullError")]
)
def test_a_refused_message_waits_with_its_cause_while_others_move(open_both, logs, remote, cause):
    main, hub = open_both()
    hub.create_queue("out", capacity=1)
    hub.send("out", "in the way")
    main.create_transfer_queue("stuck", manager="hub", queue=remote)
    main.send("stuck", "waits")
    main.send("to_hub", "moves")
    run_until_idle(main)
    stats = main.stats("stuck")
    assert (stats.depth, stats.last_error.type, bodies(hub, "in")) == (1, cause, ["moves"])
    hub.create_queue(remote)
    run_until_idle(main, advance=True)
    assert bodies(hub, remote)[-1] == "waits"


def test_a_restored_sender_repeats_nothing_old_and_loses_nothing_new(open_both, outsider, path):
    main, hub = open_both()
    main.send("to_hub", "in the backup")
    with contextlib.closing(sqlite3.connect(f"{path}.backup")) as copy:
        outsider.backup(copy)
    outsider.close()
    main.send("to_hub", "after the backup")
    run_until_idle(main)
    main.close()
    shutil.copy(f"{path}.backup", path)
    main, hub = open_both()
    main.send("to_hub", "after the restore")
    assert bodies(main, "to_hub") == ["in the backup", "after the restore"]
    run_until_idle(main)
    assert (main.depth("to_hub"), main.depth("DMQ")) == (0, 0)
    assert bodies(hub, "in") == ["in the backup", "after the backup", "after the restore"]


@pytest.mark.slow
def test_a_peer_that_stalls_and_is_then_killed_shows_in_stats_and_work_resumes(
    live, open_file, spawn, start_server, path, logs
):
    script = """
        import wsr_mq.http
        hub = QueueManager("hub", path + ".hub", durability="process")
        print(wsr_mq.http.serve(hub, port=0, queues=["in"], token=sys.argv[2]).url)
        sys.stdin.read()
    """
    hub, peer = open_file("hub", f"{path}.hub"), spawn(script, TOKEN)
    url = peer.stdout.readline().strip()
    live.create_transfer_queue("to_hub", manager="hub", queue="in", ordered=True, backoff=0.01)
    live.connect("hub", url, token=TOKEN, timeout=0.2)
    live.start()

    def waits_because(numbers, cause):
        for n in numbers:
            live.send("to_hub", n)
        eventually(lambda: cause in str(live.stats("to_hub").last_error))
        assert live.stats("to_hub").depth == len(numbers)

    peer.send_signal(signal.SIGSTOP)  # the kernel still takes its connections
    waits_because(range(5), "timed out")
    peer.send_signal(signal.SIGCONT)
    eventually(lambda: live.depth("to_hub") == 0)
    peer.kill()
    peer.wait()
    waits_because(range(5, 10), "ConnectionRefusedError")
    start_server(hub, address(url)[1])
    eventually(lambda: live.depth("to_hub") == 0)
    assert bodies(hub, "in") == list(range(10))
