"""A SQLite file that is crowded, locked, full or in use for a long time."""

import os

import pytest
from scenarios.tools import fill, size, sql
from support import bodies

from wsr_mq import StoreError, run_until_idle


@pytest.mark.slow
def test_sixteen_processes_open_a_new_file_and_work_while_a_handler_sleeps(spawn, open_file):
    count = size(5, 200)
    script = """
        import multiprocessing

        processes = multiprocessing.get_context("fork")
        start, holding, done = (processes.Barrier(16, timeout=60) for _ in range(3))

        def work(me):
            start.wait()
            with open_main() as qm:
                for queue in ["slow", "in", "out"]:
                    qm.create_queue(queue)
                if me == 0:
                    qm.send("slow", "order")
                    qm.listen("slow", lambda message, context: (holding.wait(), done.wait()))
                    return run_until_idle(qm, raise_errors=True)
                holding.wait()
                for n in range(int(sys.argv[2])):
                    qm.send("in", [me, n])
                    with qm.session() as session:
                        session.send("out", session.receive("in").body)
                done.wait()

        children = [processes.Process(target=work, args=[me]) for me in range(16)]
        for child in children:
            child.start()
        print({child.join() or child.exitcode for child in children})
    """
    assert spawn(script, count).communicate(timeout=80)[0] == "{0}\n"
    assert sorted(bodies(open_file(), "out")) == [[me, n] for me in range(1, 16) for n in range(count)]


def test_a_lock_held_from_outside_is_a_store_error_that_says_so(set_constant, open_file, outsider):
    set_constant("LOCK_WAIT", 0.05)
    qm = open_file()
    outsider.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreError, match="holds the write lock") as caught:
        qm.send("in", "refused")
    assert (caught.value.error_code, qm.depth("in")) == ("store_locked", 0)
    outsider.execute("ROLLBACK")
    qm.send("in", "taken")
    assert bodies(qm, "in") == ["taken"]


@pytest.mark.slow
def test_steady_traffic_levels_off_beside_an_abandoned_browse(open_file, clock, path):
    qm = open_file(clock=clock, history=60)
    qm.create_queue("in", dedup_window=60)
    fill(qm, "out", 500)
    abandoned = iter(qm.browse("out"))
    next(abandoned)

    def footprint_after(minutes):
        for _ in range(minutes):
            for n in range(40):
                qm.send("in", "x" * 500, dedup_key=f"{clock.now()} {n}")
                qm.receive("in", timeout=0)
            clock.advance(60)
            run_until_idle(qm)
        [counts] = sql(
            path,
            "SELECT (SELECT COUNT(*) FROM wsr_mq_events), (SELECT COUNT(*) FROM wsr_mq_keys), page_count "
            "FROM pragma_page_count",
        )
        return [*counts, os.path.getsize(f"{path}-wal")]

    early, late = footprint_after(8), footprint_after(size(16, 2000))
    assert all(after <= 1.2 * before for before, after in zip(early, late, strict=True)), (early, late)


@pytest.mark.slow
def test_a_child_that_sends_and_exits_leaves_its_parents_session_and_file_whole(live, spawn, path):
    live.send("in", "order")
    parent = spawn("""
        with open_main() as qm, qm.session() as session:
            session.send("out", session.receive("in").body)
            if os.fork() == 0:
                qm.send("out", "from the child")
                sys.exit()
            print(os.wait()[1])
    """)
    assert (parent.communicate(timeout=20)[0], parent.returncode) == ("0\n", 0)
    assert (bodies(live, "in"), bodies(live, "out")) == ([], ["from the child", "order"])
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.slow
def test_a_full_disk_refuses_sends_loses_nothing_and_work_resumes_with_room(live, spawn, path):
    child = spawn("""
        import resource

        qm = open_main()
        qm.listen("in", lambda message, context: context.send("out", message.body))
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, room[1]))
        for n in range(100):
            try:
                qm.send("in", [n, "x" * 20_000])
                print(n)
            except StoreError:
                pass
        try:
            run_until_idle(qm)
        except StoreError:
            pass
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        qm.send("in", [100, ""])
        print(100)
        qm.start()
        while qm.depth("in"):
            time.sleep(0.01)
    """)
    accepted = [int(line) for line in child.communicate(timeout=30)[0].split()]
    assert (child.returncode, 1 < len(accepted) < 100, accepted[-1]) == (0, True, 100)
    assert sorted(n for n, _ in bodies(live, "out")) == accepted
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
