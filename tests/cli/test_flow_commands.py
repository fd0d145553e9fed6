"""Limits, schedules and paced redrives, as the command shows and changes them."""

from datetime import datetime, timedelta

import pytest

from wsr_mq import Rate, run_until_idle


@pytest.fixture
def new_store(new_file):
    """The command sits above the store. The diagnoses of the same waits are tested on both."""
    return new_file


@pytest.mark.parametrize(
    ("text", "rate"), [("10", Rate(10)), ("0.5", Rate(0.5)), ("600,60,20", Rate(600, 60, 20)), ("none", None)]
)
def test_a_rate_is_shown_as_it_is_written(cli, qm, store, text, rate):
    qm.create_queue("api", rate=3)
    assert f"rate: {text} (altered; declared as 3)" in cli("alter", store, "api", "--rate", text).out
    assert qm.options("api")["rate"] == rate


def test_queues_and_options_show_the_limits(cli, qm, store):
    qm.create_queue("api")
    altered = cli("alter", store, "api", "--rate", "600,60,20", "--max-in-flight", 3, "--json").json()
    limits = {"rate": {"count": 600, "per": 60, "burst": 20}, "max_in_flight": 3}
    [listed] = [each for each in cli("queues", store, "--json").json() if each["queue"] == "api"]
    assert limits.items() <= altered.items() and limits.items() <= listed.items()
    shown = cli("queues", store).out
    assert "api: rate of 600 in 60 s, with a burst of 20" in shown and "api: max_in_flight of 3" in shown
    assert cli("alter", store, "api", "--max-in-flight", "none", "--json").json()["max_in_flight"] is None


def test_a_wrong_rate_changes_nothing(refused, qm, shop):
    for text in ["fast", "0", "nan", "inf", "1,0", "1,1,0.5", "1,1,1,1"]:
        assert "--rate" in refused("alter", shop, "orders", "--rate", text, status=2)
        assert "--rate" in refused("redrive", shop, "--rate", text, status=2)
    assert (qm.options("orders")["rate"], qm.depth("DMQ")) == (None, 5)


def test_a_redrive_takes_a_rate_and_a_priority(cli, qm, shop):
    assert "due at 1 in 3,600 s" in cli("redrive", shop, "--rate", "1,3600", "--priority", 0).out
    assert [message.priority for message in qm.browse("orders")] == [0] * 5
    [stats] = [each for each in cli("queues", shop, "--json").json() if each["queue"] == "orders"]
    assert (stats["ready"], stats["delayed"]) == (1, 4)


def test_health_and_queues_name_the_limit(cli, open_manager, store):
    qm = open_manager("main", store)
    qm.create_queue("slow", rate=Rate(1, per=3600))
    qm.create_queue("narrow", max_in_flight=1)
    qm.create_queue("unserved", rate=5)
    for queue in ("slow", "slow", "narrow", "narrow", "unserved"):
        qm.send(queue, "x")
    with qm.session() as session:
        session.receive("slow"), session.receive("narrow")
        problems = cli("health", store, "--max-wait", 0, "--json", status=1).json()["problems"]
        assert "narrow: messages wait, as the queue is at its max_in_flight of 1" in cli("queues", store).out
    assert {
        each["queue"]: each["reason"].partition(": ")[2] for each in problems if not each["message_id"]
    } == {
        "slow": "the queue is at its rate of 1 in 3,600 s",
        "narrow": "the queue is at its max_in_flight of 1",
        "unserved": "no listener is running (the queue has a rate of 5 a second)",
    }


def test_schedules_lists_the_last_and_next_tick(cli, qm, store, clock):
    assert "no schedule" in cli("schedules", store).err
    qm.create_queue("jobs")
    qm.schedule("hourly", "jobs", "x", every=3600)
    clock.advance(3600)
    run_until_idle(qm)
    [found] = cli("schedules", store, "--json").json()
    last, following = datetime.fromisoformat(found["last"]), datetime.fromisoformat(found["next"])
    assert (found["name"], found["queue"], following - last) == ("hourly", "jobs", timedelta(hours=1))
    assert f"{following:%Y-%m-%d %H:%M:%S}" in cli("schedules", store).out


def test_a_send_takes_a_collapse_key(cli, qm, store):
    qm.create_queue("jobs")
    first, second = (cli("send", store, "jobs", body, "--collapse-key", "k").out.strip() for body in "ab")
    assert f"replaced on jobs by {second}" in " ".join(cli("trace", first, store).out.split())
