import pytest

from wsr_mq import run_until_idle
from wsr_mq.http import serve

TOPICS = {"news": {"audit": None, "east": "region = '[b]east'"}, "quiet": {}}


@pytest.fixture
def topics(qm, store):
    for topic, subscriptions in TOPICS.items():
        qm.create_topic(topic)
        for queue, selector in subscriptions.items():
            qm.create_queue(queue)
            qm.subscribe(topic, queue, selector=selector)
    return store


def lines(result):
    return [" ".join(line.split()) for line in result.out.splitlines()]


def test_topics_lists_each_subscription_with_its_selector(cli, topics):
    assert cli("topics", topics, "--json").json() == TOPICS
    assert lines(cli("topics", topics))[2:] == ["news audit -", "news east region = '[b]east'", "quiet - -"]


def test_topics_takes_a_url(cli, qm, topics, monkeypatch):
    monkeypatch.setenv("WSR_MQ_TOKEN", token := "t" * 32)
    with serve(qm, port=0, queues=[], inspect_token=token) as server:
        assert cli("topics", server.url, "--json").json() == TOPICS


def test_a_store_without_topics_lists_none(cli, qm, store):
    assert cli("topics", store, "--json").json() == {}
    assert cli("topics", store).err == "There is no topic.\n"
    assert "topic" not in cli("queues", store).out


def test_queues_lists_topics_in_its_text_alone(cli, topics):
    assert lines(cli("queues", topics))[-2:] == ["news 2 audit, east", "quiet 0 -"]
    assert {each["queue"] for each in cli("queues", topics, "--json").json()} == {"DMQ", "audit", "east"}


def test_send_publishes_to_a_topic_and_prints_the_id_of_the_publication(cli, qm, topics):
    id = cli("send", topics, "news", "hello", "-p", "region=west").out.strip()
    assert [[m.body for m in qm.browse(queue)] for queue in ("audit", "east")] == [["hello"], []]
    assert "#1 published to news: 1 copy" in cli("trace", id, topics).out
    lost = cli("send", topics, "quiet", "hello").out.strip()
    assert cli("diagnose", lost, topics).out.startswith("discarded on main")


def test_a_publication_that_came_by_transfer_is_drawn_as_an_arrow(cli, qm, topics, open_manager, new_store):
    shop = open_manager("shop", other := new_store())
    shop.create_transfer_queue("out", manager="main", queue="news")
    shop.connect("main", qm)
    id = shop.send("out", 1)
    run_until_idle(shop, qm)
    assert "├────>● #1 published to news from shop: 1 copy" in " ".join(
        lines(cli("trace", id, topics, other))
    )
    assert lines(cli("trace", id, topics, other, "--format", "mermaid"))[-2:] == [
        "m1->>m2: (1) published to news from shop: 1 copy",
        "Note over m2: (2) sent to audit, as a copy from news",
    ]
