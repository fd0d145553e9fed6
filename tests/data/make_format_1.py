"""Made format_1.db and format_1.sql. They stand for what users have stored, so they are never made again."""

from keeping import keep

from wsr_mq import run_until_idle


class Forgetful:
    """A peer whose acknowledgements are lost."""

    def __init__(self, peer):
        self._peer = peer

    def accept(self, batch):
        self._peer.accept(batch)
        raise ConnectionError("no answer")


def fill(qm, clock, store):
    qm.create_queue("ready", capacity=5)
    qm.send(
        "ready", "注文", properties={"n": 1, "rate": 0.5, "rush": True, "region": "east"}, dedup_key="once"
    )
    qm.send("ready", b"\x00\xff", correlation_id="c", reply_to="delayed", type="raw", persistent=False)
    qm.send("ready", {"sku": ["A1", None]}, ttl=86400)
    qm.send("ready", "long " * 1000)
    qm.send("ready", "urgent", priority=9)
    qm.create_queue("delayed")
    qm.send("delayed", "first", delay=600, group="g")
    qm.send("delayed", "blocked", group="g")
    qm.create_queue("paused", ordered=True)
    qm.send("paused", "waits")
    qm.pause("paused")
    qm.create_queue("parked", dead_queue="not yet")
    qm.send("parked", "kept", ttl=1)
    qm.create_queue("retrying", backoff=300)
    qm.create_queue("dying", max_deliveries=1)
    qm.create_queue("done")
    for queue, body in [("retrying", "again"), ("dying", "failed"), ("dying", "rejected"), ("done", "done")]:
        qm.send(queue, body, correlation_id=body)
    qm.send("dying", "expired", ttl=1, delay=5)

    def handle(message, context):
        if message.body == "rejected":
            context.reject("not for us")
        elif message.body != "done":
            raise KeyError(message.body)

    for queue in ("retrying", "dying", "done"):
        qm.listen(queue, handle)
    # To itself, so that one store holds both the message in doubt and the memory of its arrival.
    qm.create_queue("arrived")
    qm.create_transfer_queue("away", manager="shop", queue="arrived", backoff=300)
    qm.connect("shop", Forgetful(qm))
    qm.send("away", "in doubt")
    clock.advance(2)
    run_until_idle(qm)
    qm.create_queue("held")
    qm.send("held", "taken")
    qm.session().receive("held")


keep("format_1", fill)
