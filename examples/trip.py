"""A persistent process books a flight, a hotel and a car together, and keeps all of them or none.

One trip is approved, one is rejected, one finds no flight, and one hears of its flight too late.
"""

import structlog

from wsr_mq import ApplicationError, QueueManager, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import VirtualClock

LEGS = ("flight", "hotel", "car")
BOOKINGS = set()  # what the suppliers hold; a repeated call changes nothing


def trip(request, process):
    legs = [process.start(leg, request.body, undo=f"cancel_{leg}", timeout=600, attempts=5) for leg in LEGS]
    booked = [leg.result() for leg in legs]  # if one faults, the others are undone, even a late one
    yes, no = process.expect("approve"), process.expect("reject")
    if process.first(yes, no, timeout=86400) is no:
        raise ApplicationError("the trip was rejected", code="rejected")
    return booked


def book(leg, city):
    booking = f"{city} {leg}"
    BOOKINGS.add(booking)
    return booking


def book_flight(message, context):
    if message.body == "Atlantis":
        raise ApplicationError("no flight goes there", code="no_flight")
    context.reply(book("flight", message.body))


def book_on_the_ground(request):
    return book(request.service, request.body)


def cancel_booking(request):
    BOOKINGS.discard(request.body)  # an undo is given the reply of its step


def set_up(hub, airline):
    airline.create_queue("bookings")
    airline.create_transfer_queue("to_hub", manager="hub", queue="requests")
    airline.connect("hub", hub)
    airline.listen("bookings", book_flight, on_application_error="reply")

    hub.create_queue("requests")
    hub.create_queue("replies")
    hub.create_transfer_queue("to_airline", manager="airline", queue="bookings")
    hub.connect("airline", airline)

    hcsc = Hcsc(hub, reception="requests", concurrency=4)
    hcsc.add_service("flight", QueueAdapter("to_airline", reply_via="to_hub"))
    hcsc.add_service("hotel", CallAdapter(book_on_the_ground))
    hcsc.add_service("car", CallAdapter(book_on_the_ground))
    for leg in LEGS:
        hcsc.add_service(f"cancel_{leg}", CallAdapter(cancel_booking))
    hcsc.process("trip", persistent=True)(trip)
    return hcsc


def main(clock, hub, airline):
    hcsc = set_up(hub, airline)
    requester = Requester(hub, "requests", reply_via="replies", replies="replies")

    def show(city, when):
        run_until_idle(hub, airline)  # a real application calls start() on each instead
        held = [leg for leg in LEGS if f"{city} {leg}" in BOOKINGS]
        print(f"{city}, {when}: {', '.join(held) or 'nothing'} booked")
        reply = requester.reply(city, timeout=0)
        if reply:
            print("  reply:", f"fault {reply.fault.code}" if reply.fault else reply.body)

    for city, decision in [("Oslo", "approve"), ("Rome", "reject")]:
        requester.send("trip", city, client_correlation_id=city)
        show(city, "before the decision")
        requester.signal(city, decision)
        show(city, f"after {decision!r}")

    requester.send("trip", "Atlantis", client_correlation_id="Atlantis")
    show("Atlantis", "with no flight")

    airline.pause("to_hub", side="receive")
    requester.send("trip", "Lima", client_correlation_id="Lima")
    show("Lima", "while the airline's answer is held up")
    clock.advance(600)
    show("Lima", "ten minutes later")
    airline.resume("to_hub")
    show("Lima", "once the answer has come")

    print("Live instances:", len(hcsc.instances()))


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # remove this to see the log
    clock = VirtualClock()  # the ten minutes take no real time
    with (
        QueueManager("hub", ":memory:", clock=clock) as hub,
        QueueManager("airline", ":memory:", clock=clock) as airline,
    ):
        main(clock, hub, airline)
