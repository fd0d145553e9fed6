"""Who owns a message when processes stall, die and come back."""

import signal
import threading

import internals
import pytest
from scenarios.tools import fill, size, sql
from support import bodies, eventually

from wsr_mq import run_until_idle

LEASE = 30


@pytest.fixture
def path(store):
    return store


@pytest.mark.slow
def test_a_poison_message_runs_to_its_limit_and_takes_no_other_with_it(live, spawn):
    live.create_queue("in", max_deliveries=3)
    for body in ["poison", "beside", "behind"]:
        live.send("in", body)
    script = """
        qm, both = open_main(), threading.Barrier(2)

        @qm.listener("in", concurrency=2)
        def handle(message, context):
            if message.body != "behind" and not message.redelivered:
                both.wait()
                if message.body == "beside":
                    threading.Event().wait()
            if message.body == "poison":
                print("ran")
                die()
            context.send("out", message.body)

        qm.start()
        while qm.depth("in"):
            time.sleep(0.01)
    """
    runs = []
    for _ in range(4):
        child = spawn(script)
        runs.append((child.communicate(timeout=20)[0], child.returncode))
    assert runs == [("ran\n", -signal.SIGKILL)] * 3 + [("", 0)]
    [dead] = live.browse("DMQ")
    assert (dead.body, dead.dead.deliveries, dead.dead.error.type) == ("poison", 3, "ConsumerLost")
    assert sorted(bodies(live, "out")) == ["behind", "beside"]


def test_a_live_handler_keeps_its_message_for_ten_leases(main, open_file, clock):
    rival, deliveries = open_file(clock=clock), []
    rival.listen("in", lambda message, context: deliveries.append("rival"))

    @main.listener("in")
    def slow(message, context):
        deliveries.append("owner")
        for _ in range(10):
            clock.advance(LEASE)
            run_until_idle(rival)

    main.send("in", "order")
    run_until_idle(main, raise_errors=True)
    assert (deliveries, main.depth("in")) == (["owner"], 0)


@pytest.mark.parametrize("count", [1, 2])  # one message is settled by other statements than several
def test_an_owner_that_was_taken_for_dead_commits_nothing(live, spawn, path, count):
    sql(path, "CREATE TABLE bills (body TEXT)")
    for _ in range(count):
        live.send("in", "order")
    child = spawn(
        """
        import runpy
        from wsr_mq import TransactionRolledBackError

        qm = open_main()
        session = qm.session()
        for message in session.receive_many("in", 2):
            session.send("out", message.body)
        session.enlist(lambda connection: connection.execute("INSERT INTO bills VALUES ('order')"))
        if "://" not in path:
            runpy.run_path(sys.argv[2])["lose_liveness_locks"](qm)
        print("holding")
        input()
        try:
            session.commit()
        except TransactionRolledBackError as error:
            print(error.error_code)
    """,
        internals.__file__,
    )
    assert child.stdout.readline() == "holding\n"
    child.send_signal(signal.SIGSTOP)
    with live.session() as session:
        assert session.receive("in", timeout=20).delivery_count == 2
        child.send_signal(signal.SIGCONT)
        assert child.communicate("commit\n", timeout=20)[0] == "claim_lost\n"
        assert live.stats("in").in_flight == 1
    assert (live.depth("in"), live.depth("out"), sql(path, "SELECT * FROM bills")) == (count - 1, 0, [])


def test_a_long_delay_survives_restarts_and_is_delivered_once_on_time(main, open_file, clock):
    start, deliveries = clock.now(), []
    main.send("in", "order", delay=100 * LEASE)
    main.close()
    for _ in range(12):
        clock.advance(10 * LEASE)
        with open_file(clock=clock) as qm:
            qm.listen("in", lambda message, context: deliveries.append((clock.now() - start).total_seconds()))
            run_until_idle(qm)
    assert deliveries == [100 * LEASE]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
@pytest.mark.parametrize("consumer", ["session", "listener"])
def test_a_signal_at_any_step_leaves_each_message_committed_once_or_queued(
    open_file, spawn, new_store, consumer, number
):
    forker = spawn(
        """
        def handle(message, context):
            context.send("out", message.body)
            context.enlist(lambda db: db.execute(f"INSERT INTO bills VALUES ({message.body})"))

        def consume(qm, profile):
            if sys.argv[2] == "listener":
                qm.listen("in", handle)
                threading.setprofile(profile)
                return qm.run()
            sys.setprofile(profile)
            while True:
                with qm.session() as session:
                    handle(session.receive("in"), session)

        for line in sys.stdin:
            step, path = line.rstrip().split(" ", 1)
            if os.fork() == 0:
                try:
                    with open_main() as qm:
                        consume(qm, strike(int(step), int(sys.argv[3])))
                except KeyboardInterrupt:
                    pass
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        """,
        consumer,
        int(number),
    )
    graceful = number == signal.SIGINT or (number == signal.SIGTERM and consumer == "listener")
    stores, progress = {step: new_store() for step in range(1, 80, size(13, 1))}, set()
    for step, store in stores.items():
        with open_file(path=store) as qm:
            sql(store, "CREATE TABLE bills (body INTEGER)")
            fill(qm, "in", 20, group="g")
        print(step, store, file=forker.stdin, flush=True)
        assert int(forker.stdout.readline()) == (0 if graceful else -number)
    for store in stores.values():  # only now, so that the leases end together
        with open_file(path=store) as qm:
            done = bodies(qm, "out")
            assert [body for (body,) in sql(store, "SELECT body FROM bills ORDER BY body")] == done
            rest = [qm.receive("in", timeout=20).body for _ in range(qm.depth("in"))]
            assert done + rest == list(range(20))
            progress.add(len(done))
    assert graceful or len(progress) > 1


@pytest.mark.slow
def test_messages_come_back_to_a_restart_with_the_same_name_and_process_id(live, spawn):
    live.send("in", "order")
    again = """
import sys, wsr_mq, structlog
structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
print(wsr_mq.QueueManager("main", sys.argv[1]).receive("in", timeout=15).delivery_count)
"""
    script = """
        session = open_main().session()
        session.receive("in")
        os.execv(sys.executable, [sys.executable, "-c", sys.argv[2], path])
    """
    assert spawn(script, again).communicate(timeout=20)[0] == "2\n"


def test_one_threads_commit_does_not_settle_what_another_holds(live, spawn):
    live.send("in", "held")
    live.send("in", "committed")
    child = spawn("""
        qm = open_main()
        holder = qm.session()
        holder.send("out", holder.receive("in").body)

        def commit_the_next():
            with qm.session() as session:
                session.send("out", session.receive("in").body)
            die()

        threading.Thread(target=commit_the_next).start()
        threading.Event().wait()
    """)
    assert child.wait(20) == -signal.SIGKILL
    assert (live.receive("in", timeout=20).body, live.depth("in")) == ("held", 0)
    assert bodies(live, "out") == ["committed"]


def test_workers_start_together_and_a_clean_stop_counts_only_what_was_handled(live):
    started, finish = [], threading.Event()
    fill(live, "in", 10)
    live.listen("in", lambda message, context: (started.append(message.body), finish.wait(20)), concurrency=4)
    live.start()
    eventually(lambda: len(started) == 4)
    live.stop(timeout=0)
    finish.set()
    live.stop()
    assert sorted(started) == [0, 1, 2, 3]
    assert [live.receive("in", timeout=0).delivery_count for _ in range(live.depth("in"))] == [1] * 6
