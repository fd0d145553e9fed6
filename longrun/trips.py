"""Books the example's trip on three real processes that are killed at random: a shop, a hub and suppliers.

Some legs are refused, some are answered late, and some trips are rejected or cancelled. Each must end whole
or wholly undone. The tally reads the rows that the handlers enlisted, and no record of the library's.
"""

import os
import random
import runpy
import shutil
import tempfile
import time
from collections import Counter, defaultdict

from longrun import ROOT
from longrun.kills import Crew, Stalled, interrupted
from longrun.workers import Site
from wsr_mq import ApplicationError
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester

_EXAMPLE = runpy.run_path(str(ROOT / "examples/trip.py"))
_LEGS = _EXAMPLE["LEGS"]
_STAGES = ["shop", "hub", "suppliers"]
_SERVICES = [*_LEGS, *(f"cancel_{leg}" for leg in _LEGS)]
_RETRIES = {"max_deliveries": 10, "backoff": 0.05}


def _decision(number):
    return random.Random(f"decision {number}").choice(["approve"] * 4 + ["reject", "cancel"])


def _conduct(number, leg):
    return random.Random(f"{leg} {number}").choice(["prompt"] * 8 + ["late"] * 3 + ["refuses"])


def _witness(transaction, number, what):
    transaction.enlist(
        lambda connection: connection.execute("INSERT INTO witness VALUES (?, ?)", [number, what])
    )


def _create(site):
    with site.open("shop") as qm:
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests")
        qm.create_queue("replies", **_RETRIES)
    with site.open("hub") as qm:
        qm.create_queue("requests", **_RETRIES)
        qm.create_transfer_queue("to_shop", manager="shop", queue="replies")
        for service in _SERVICES:
            qm.create_transfer_queue(service, manager="suppliers", queue=service)
    with site.open("suppliers") as qm:
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests")
        for service in _SERVICES:
            qm.create_queue(service, **_RETRIES)
    for stage in _STAGES:
        site.query(stage, "CREATE TABLE witness (number INTEGER, what TEXT)")


def _take_reply(message, context):
    number = int(message.properties["CSCCorrelationID"])
    _witness(context, number, message.body["code"] if message.type == "CSCFault" else "booked")


def _book(message, context):
    number, leg = message.body, message.queue
    if _conduct(number, leg) == "refuses":
        raise ApplicationError("it is sold out", code="refused")
    _witness(context, number, leg)
    context.reply([number, leg], delay=0.3 if _conduct(number, leg) == "late" else None)


def _cancel(message, context):
    number, leg = message.body
    _witness(context, number, f"cancel_{leg}")
    context.reply(None)


def _order(qm, number):
    """The call and the decision commit together. A cancel is delayed, so that it may come midway."""
    requester, call = Requester(qm, "to_hub", reply_via="to_shop", replies="replies"), str(number)
    with qm.session() as session:
        requester.send("trip", number, client_correlation_id=call, session=session)
        _witness(session, number, "ordered")
        if _decision(number) != "cancel":
            requester.signal(call, _decision(number), session=session)
        else:
            properties = {"CSCCorrelationID": call, "CSCCancel": "true"}
            session.send("to_hub", None, properties=properties, delay=number % 5 / 10)


def _work(site, stage, released, parent):
    """The shop orders the trips below `released.value`. Every worker ends if its parent does."""
    qm = site.open(stage)
    ordered = site.query("shop", "SELECT COUNT(*) FROM witness WHERE what = 'ordered'")[0][0]
    for peer in ["shop", "suppliers"] if stage == "hub" else ["hub"]:
        qm.connect(peer, site.open(peer))
    if stage == "shop":
        qm.listen("replies", _take_reply)
    elif stage == "hub":
        hcsc = Hcsc(qm, concurrency=4)
        for service in _SERVICES:
            hcsc.add_service(service, QueueAdapter(service, reply_via="to_hub"))
        hcsc.process("trip", persistent=True)(_EXAMPLE["trip"])
    else:
        for leg in _LEGS:
            qm.listen(leg, _book, concurrency=2, on_application_error="reply")
            qm.listen(f"cancel_{leg}", _cancel)
    qm.start()
    while os.getppid() == parent:
        if stage == "shop" and ordered < released.value:
            _order(qm, ordered)
            ordered += 1
        else:
            time.sleep(0.01)


def _answered(site):
    return site.query("shop", "SELECT COUNT(DISTINCT number) FROM witness WHERE what != 'ordered'")[0][0]


def _unfinished(site, bookings):
    sql = "SELECT COUNT(*) FROM wsr_mq_messages WHERE queue != 'DMQ'"
    return bookings - _answered(site) + sum(site.query(stage, sql)[0][0] for stage in _STAGES)


def _drive(crew, bookings, kills, chance):
    """Releases one share of the trips for each kill, and strikes while some of them are under way."""
    site = crew.site
    for turn in range(1, kills + 1):
        start, end = crew.released.value, bookings * turn // kills
        crew.released.value = end
        goal = 2 * start - end  # all but this share and the last
        crew.wait("the trips", lambda goal=goal: goal - _answered(site))
        time.sleep(chance.uniform(0, 0.15))
        crew.replace(chance.randrange(len(_STAGES)))
    while True:
        crew.wait("the last of the work", lambda: _unfinished(site, bookings))
        crew.dismiss()  # only now is the count of three files exact
        if not _unfinished(site, bookings):
            return
        crew.start()


def _verdict(number, answers, done):
    """`answers` are the shop's replies for one trip, and `done` counts what the suppliers did for it."""
    if len(answers) != 1:
        return "WRONG: not answered once"
    is_refused = any(_conduct(number, leg) == "refuses" for leg in _LEGS)
    allowed = {"approve": ["booked"], "reject": ["rejected"], "cancel": ["cancelled"]}[_decision(number)]
    if is_refused:
        allowed = ["refused", "cancelled"] if _decision(number) == "cancel" else ["refused"]
    if answers[0] not in allowed:
        return "WRONG: answered wrongly"
    if answers == ["booked"]:
        return "whole" if done == Counter(_LEGS) else "WRONG: booked in part"
    if all(done[leg] == done[f"cancel_{leg}"] <= 1 for leg in _LEGS):
        return "wholly undone"
    return "WRONG: undone in part, or twice"


def run(bookings, kills, seed, durability):
    site = Site(tempfile.mkdtemp(prefix="wsr_mq-trips-"), durability)
    _create(site)
    crew, tally = Crew(site, _STAGES, _work), Counter()
    try:
        _drive(crew, bookings, kills, random.Random(seed))
    except Stalled as error:
        tally[f"WRONG: {error}"] = 1
    finally:
        crew.dismiss()
    answers, done = defaultdict(list), defaultdict(Counter)
    for number, what in site.query("shop", "SELECT * FROM witness WHERE what != 'ordered'"):
        answers[number].append(what)
    for number, what in site.query("suppliers", "SELECT * FROM witness"):
        done[number][what] += 1
    tally.update(_verdict(number, answers[number], done[number]) for number in range(bookings))
    tally += Counter({"WRONG: instances left": len(site.query("hub", "SELECT 1 FROM wsr_mq_instances"))})
    undone = sum(counts[f"cancel_{leg}"] for counts in done.values() for leg in _LEGS)
    print(
        f"{bookings:,} bookings, {undone:,} legs undone, {crew.kills:,} SIGKILLs, which interrupted "
        f"{interrupted(site, _STAGES, 'delivery'):,} deliveries and "
        f"{interrupted(site, _STAGES, 'transfer'):,} transfers"
    )
    print(", ".join(f"{count:,} {what}" for what, count in sorted(tally.items())))
    if any(what.startswith("WRONG") for what in tally):
        print(f"the stores are kept in {site.folder}")
        return False
    shutil.rmtree(site.folder)
    return True
