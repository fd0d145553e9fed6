"""What a manager keeps does not grow with the queues that it has used."""

import threading


def use(qm, name):
    qm.send(name, "tea")
    assert qm.receive(name, timeout=0).body == "tea"
    assert qm.receive(name, timeout=0.001) is None


def remembered(qm):
    return set(qm._ledger.store._schema.definitions)


def test_a_deleted_queues_definition_is_forgotten(shop):
    shop.create_queue("reply")
    use(shop, "reply")
    assert "reply" in remembered(shop)
    shop.delete_queue("reply")
    assert "reply" not in remembered(shop)


def test_queues_that_another_manager_deletes_leave_bounded_memory_and_no_threads(open_shop, monkeypatch):
    monkeypatch.setattr("wsr_mq._store.postgres.pipelined._KNOWN_QUEUES", 5)
    shop, other = open_shop(), open_shop()
    threads = []
    for n in range(12):
        other.create_queue(f"reply.{n}")
        use(shop, f"reply.{n}")
        other.delete_queue(f"reply.{n}")
        threads.append(threading.active_count())
    assert len(remembered(shop)) <= 5
    assert max(threads) <= threads[0]
