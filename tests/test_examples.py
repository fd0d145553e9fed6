"""Every example runs the way that a reader would run it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
RATE_LIMITED_API = EXAMPLES / "rate_limited_api.py"  # too slow to run twice

ORDER_FLOW = """\
Replies at the shop:
  order-1: {'price': 4}
  order-2: fault unknown_item: we do not sell caviar
  order-3: {'price': 6}
Dead messages: shop 0, hub 0, billing 1
  order-3: 3 deliveries, KeyError: 'NZ'
Redriven after adding the tax rate: 1
Invoices at billing:
  order-1: 4.40
  order-3: 6.90
History of the charge for order-3:
  hub      to_billing  message.sent
  hub      to_billing  message.transferred
  billing  charges     message.accepted
  billing  charges     delivery.failed
  billing  charges     delivery.failed
  billing  charges     delivery.failed
  billing  charges     message.dead
  billing  charges     message.redriven
  billing  charges     message.consumed
"""

ORDER_SAGA = """\
Waiting for the payment: order-1, order-2
  order-1: {'shipped': 'tea', 'receipt': 'paid for tea'}
Ten minutes later:
  order-2: fault timeout
Waiting after the restart: order-3
  order-3: {'shipped': 'cocoa', 'receipt': 'paid for cocoa'}
The warehouse's record:
  reserve tea
  reserve coffee
  ship tea
  release coffee
  reserve cocoa
  ship cocoa
Live instances: 0
"""

TRIP = """\
Oslo, before the decision: flight, hotel, car booked
Oslo, after 'approve': flight, hotel, car booked
  reply: ['Oslo flight', 'Oslo hotel', 'Oslo car']
Rome, before the decision: flight, hotel, car booked
Rome, after 'reject': nothing booked
  reply: fault rejected
Atlantis, with no flight: nothing booked
  reply: fault no_flight
Lima, while the airline's answer is held up: flight, hotel, car booked
Lima, ten minutes later: flight booked
  reply: fault timeout
Lima, once the answer has come: nothing booked
Live instances: 0
"""


def run(script, folder, timeout=60):
    return subprocess.run(
        [sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=timeout
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", sorted(set(EXAMPLES.glob("*.py")) - {RATE_LIMITED_API}), ids=lambda script: script.name
)
def test_an_example_runs_cleanly_and_leaves_no_files(script, tmp_path):
    result = run(script, tmp_path)
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_order_flow_shows_an_answer_a_fault_and_a_redrive(tmp_path):
    assert run(EXAMPLES / "order_flow.py", tmp_path).stdout == ORDER_FLOW


@pytest.mark.slow
def test_order_saga_shows_a_payment_a_release_and_a_restart(tmp_path):
    assert run(EXAMPLES / "order_saga.py", tmp_path).stdout == ORDER_SAGA


def test_trip_keeps_each_booking_whole_or_undoes_it_even_late(tmp_path):
    assert run(EXAMPLES / "trip.py", tmp_path).stdout == TRIP


@pytest.mark.slow
@pytest.mark.timeout(180)
def test_rate_limited_api_charges_each_order_once_and_is_seldom_refused(tmp_path):
    result = run(RATE_LIMITED_API, tmp_path, timeout=170)
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])
    assert "Charged once each: 150 new orders and 50 redriven. Dead: 0." in result.stdout
    refused, requests = map(int, re.search(r"Answered 429: (\d+) of (\d+)", result.stdout).groups())
    assert requests == 200 + refused
    assert refused < 20  # a busy machine bunches a few requests; without the limits there are hundreds
