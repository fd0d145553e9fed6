"""From any id to the call, its cause and its cure."""

import socket

import pytest
from console.desk import TOKEN, Desk, kill

from wsr_mq import ApplicationError
from wsr_mq.http import Remote, serve


def test_an_order_number_leads_to_the_cause_the_mending_and_a_completed_call(system):
    @system.billing.listener("invoices")
    def bill(message, context):
        if message.body["currency"] != "JPY":
            raise ApplicationError("通貨が不正です")

    system.call("billing", {"currency": "YEN"}, client_correlation_id="order-7")
    desk = Desk(*system.managers, allow_changes=True)
    call = desk.get("/search", q="  order-7\n")
    assert (
        call.text.index("dead on billing") < call.text.index("通貨が不正です") < call.text.index("Timeline")
    )
    assert all(f'<th scope="col">{name}</th>' in call.html for name in ("shop", "hub", "billing"))
    form = desk.follow(call, "Open the message", "Mend the body")
    waiting = desk.submit(form, body=form.fields["body"].replace("YEN", "JPY"))
    assert "Call order-7" in waiting.text
    assert "refresh.js" in waiting.html and "Mended and redrove 1 message on billing" in waiting.text
    system.run()
    done = desk.get("/search", q="order-7", watch=5)
    assert "completed on billing" in done.text
    assert "refresh.js" not in done.html


def test_an_unknown_or_empty_id_is_explained(qm):
    page = Desk(qm).get("/search", q="<b>7</b>")
    assert "no record of '<b>7</b>' on 'main'" in page.text
    assert "<b>" not in page.html
    assert "Type any id" in Desk(qm).get("/search", q=" ").text


@pytest.mark.slow
def test_a_long_timeline_is_paged_and_the_verdict_covers_all_of_it(qm):
    [dead] = kill(qm, "x", correlation_id="many")
    for number in range(250):
        qm.send("jobs", number, correlation_id="many")
    desk = Desk(qm)
    first = desk.get("/search", q="many")
    last = desk.follow(first, "Next")
    assert [page.html.count('class="step') for page in (first, last)] == [200, 53]
    assert "Steps 201 to 253 of 253" in last.text and "dead on main" in last.text
    assert dead.removeprefix("ID:") in last.link("Open the message")
    assert desk.follow(last, "Previous", "Last").text == last.text


def test_an_id_is_searched_as_typed_and_then_without_its_spaces(qm):
    kill(qm, "x", correlation_id="order ")
    qm.send("jobs", "y", correlation_id="order")
    assert "dead on main" in Desk(qm).get("/search", q="order ").text
    assert "waiting on main" in Desk(qm).get("/search", q=" order").text


def test_a_completed_call_is_not_green_while_an_earlier_one_with_its_id_is_dead(system):
    system.billing.listen("invoices", lambda message, context: None)
    system.call("biling", client_correlation_id="k")
    system.call("billing", client_correlation_id="k")
    desk = Desk(*system.managers)
    page = desk.get("/search", q="k")
    assert "of an earlier call with this id, is dead on 'hub'" in page.text and "is-good" not in page.html
    system.hub.purge("DMQ")
    assert "is-good" in desk.get("/search", q="k").html


@pytest.mark.slow
def test_a_remote_is_diagnosed_and_a_silent_one_is_named(qm):
    [id] = kill(qm, "x")
    with serve(qm, inspect_token=TOKEN, port=0) as server, socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        with Remote(server.url, token=TOKEN) as remote:
            page = Desk(remote, Remote(url, token=TOKEN), allow_changes=True).get("/search", q=id)
    assert "dead on main" in page.text
    assert f"{url} is unreachable, so its part is missing: {url} timed out after 3 s" in page.text
    assert "Redrive…" not in page.text
