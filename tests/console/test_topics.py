from console.desk import TOKEN, Desk

from wsr_mq import run_until_idle
from wsr_mq.http import Remote, serve


def subscribe(qm, queue, selector=None):
    qm.create_queue(queue)
    qm.subscribe("news", queue, selector=selector)


def test_the_overview_lists_topics_with_their_subscriptions_as_text(qm):
    assert "Subscriptions" not in Desk(qm).get("/").text
    qm.create_topic("news")
    qm.create_topic("quiet")
    subscribe(qm, "audit")
    subscribe(qm, "east", "region = '<b>east'")
    with serve(qm, port=0, queues=[], inspect_token=TOKEN) as server:
        for target in (qm, Remote(server.url, token=TOKEN)):
            assert "news audit east where region = '<b>east' quiet none" in Desk(target).get("/").text


def test_the_overview_says_how_many_topics_it_leaves_out(qm):
    for number in range(52):
        qm.create_topic(f"topic{number:02}")
    assert "topic49 none And 2 more" in Desk(qm).get("/").text


def test_a_call_shows_a_publication_and_its_copies_in_the_lane_of_their_manager(qm, open_manager):
    qm.create_topic("news")
    subscribe(qm, "audit")
    shop = open_manager("shop")
    shop.create_transfer_queue("out", manager="main", queue="news")
    shop.connect("main", qm)
    id = shop.send("out", 1)
    run_until_idle(shop, qm)
    page = Desk(qm, shop).get("/search", q=id)
    _, published, copied = page.html.split('data-label="main"')
    assert "published to news from shop: 1 copy" in published
    assert "sent to audit, as a copy from news" in copied


def test_a_publication_that_matched_nobody_links_to_no_queue(qm):
    qm.create_topic("news")
    page = Desk(qm).get("/search", q=qm.send("news", 1))
    assert "no subscription matched" in page.text
    assert not [href for _, href in page.links if "queue=news" in href]
