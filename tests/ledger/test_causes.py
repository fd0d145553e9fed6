"""A cause is the same for one bug, and differs between bugs."""

import json
import sys
import traceback

import pytest
from console.desk import Desk
from internals import set_limit

from wsr_mq import diagnose, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester

SITE = "/srv/venv/lib/python3.12/site-packages"


def kill(qm, handler, *bodies):
    qm.create_queue("jobs", max_deliveries=1)
    qm.listen("jobs", handler)
    ids = [qm.send("jobs", body) for body in bodies]
    run_until_idle(qm)
    return ids


def causes(qm):
    return [message.dead.cause for message in qm.browse("DMQ")]


def module(path, source, **names):
    exec(compile(source, path, "exec"), names)
    return names


def buggy(message, context):
    kind, text = message.body
    if kind == "reject":
        context.reject(text)
    elif kind == "here":
        raise ValueError(text)
    else:
        raise ValueError(text)


def test_place_and_words_tell_bugs_apart_and_numbers_do_not(qm):
    same = [["here", "no order 17"], ["here", "no order A-2"]]
    long = [["here", f"{'a ' * 100}{word}{' z' * 100}"] for word in ("tax", "vat")]
    kill(qm, buggy, *same, ["there", "no order 17"], ["here", "no card"], ["reject", "card 4 is bad"], *long)
    found = causes(qm)
    assert found[0].startswith("ValueError: no order (test_causes.py:")
    assert found[4] == "Rejected: card is bad"
    assert qm.stats("DMQ").by_cause == {found[0]: 2, **dict.fromkeys(found[2:], 1)}
    assert len(set(found)) == 6
    assert max(map(len, found)) < 250

    assert len(list(qm.browse("DMQ", cause=found[0]))) == 2
    assert (qm.purge("DMQ", cause=found[0]), qm.redrive(cause=found[2])) == (2, 1)
    assert causes(qm) == found[3:]


def test_an_installed_application_is_told_from_the_libraries_that_it_uses(qm):
    library = module(f"{SITE}/client/api.py", "def get(load): load('{')")
    rules = module(f"{SITE}/shop/rules.py", "\ndef price(): get(json.loads)", json=json, get=library["get"])
    handlers = module(f"{SITE}/shop/handlers.py", "def handle(m, c): price()", price=rules["price"])
    [id] = kill(qm, handlers["handle"], 1)
    assert causes(qm)[0].endswith("(rules.py:2 in price)")
    assert 'shop/rules.py", line 2, in price' in str(diagnose(id, qm))


def chained_traceback():
    source = "def far():\n try: 1 / 0\n except Exception: {}['x']"
    try:
        module("/far/away.py", source)["far"]()
    except KeyError:
        return traceback.format_exc()


@pytest.mark.parametrize(
    "quote", ['File "/far/away.py", line 7', '\n  File "/far/away.py", line 7, in far', chained_traceback()]
)
def test_a_quoted_traceback_is_not_the_place(qm, quote):
    [id] = kill(qm, buggy, ["here", f"the server said: {quote}"])
    assert causes(qm)[0].endswith(" in buggy)")
    assert ", in buggy)" in str(diagnose(id, qm))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="no exception groups")
def test_the_place_of_an_exception_group_is_in_its_member(qm):
    source = """def task(): 1 / 0
def handle(m, c):
    try: task()
    except Exception as error: member = error
    raise ExceptionGroup("tasks", [member])"""
    kill(qm, module("/app/tasks.py", source)["handle"], 1)
    assert causes(qm)[0].endswith("(tasks.py:1 in task)")


def test_a_call_adapters_function_is_the_place(qm):
    def quote(request):
        raise KeyError("rate")

    qm.create_queue("requests", max_deliveries=1)
    hub = Hcsc(qm)
    hub.add_service("quote", CallAdapter(quote))
    Requester(qm, "requests").send("quote", 1, client_correlation_id="call-1")
    run_until_idle(qm)
    assert causes(qm)[0].endswith(" in quote)")
    assert ", in quote)" in Desk(qm).get("/search", q="call-1").text


def test_the_statistics_keep_the_largest_of_very_many_causes(qm, monkeypatch):
    set_limit(monkeypatch, "counts of a dead queue", 2)
    kill(qm, buggy, *[["reject", word] for word in "abbccc"])
    assert qm.stats("DMQ").by_cause == {"Rejected: c": 3, "Rejected: b": 2}
    assert qm.purge("DMQ", cause="Rejected: a") == 1


def test_the_console_opens_a_group_on_its_messages_and_purges_it_alone(qm, monkeypatch):
    set_limit(monkeypatch, "rows read for a page", 3)
    ids = kill(qm, buggy, *[["reject", "too old"]] * 10, *[["reject", 'a "bad"\n<card>']] * 2)
    desk = Desk(qm, allow_changes=True)
    group = desk.follow(desk.get("/dead"), "2 messages")
    assert [id for id in ids if id in group.text] == ids[10:]
    desk.submit(desk.follow(group, "Purge the group"))
    assert qm.stats("DMQ").by_cause == {"Rejected: too old": 10}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("注文1の在庫がありません", "注文の在庫がありません"),
        ("注文A-２２の在庫がありません", "注文の在庫がありません"),
        ("顧客2のVISAカードが期限切れです", "顧客のVISAカードが期限切れです"),
        ("订单1,000库存不足。sku9 已下架", "订单库存不足。 已下架"),
        ("ไม่พบ๑๒รายการ", "ไม่พบรายการ"),
        ("HTTP 401 from café7 заказ-9 api", "HTTP from api"),
    ],
)
def test_a_word_ends_where_a_script_without_spaces_begins(qm, text, words):
    kill(qm, buggy, ["reject", text])
    assert causes(qm) == [f"Rejected: {words}"]
