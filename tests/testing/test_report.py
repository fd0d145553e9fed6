import re

import pytest
import structlog

from wsr_mq.hcsc import CallAdapter, Hcsc, Requester
from wsr_mq.testing import Fault, Simulation


def shop(qm):
    qm.create_queue("orders", max_deliveries=None)
    qm.listen("orders", lambda message, context: None)


def report_of(simulation):
    with pytest.raises(KeyError) as caught, simulation:
        raise KeyError
    return caught.value.__notes__[0].splitlines()


def busy(simulation, orders):
    simulation.add("shop", shop)
    ids = [simulation["shop"].send("orders", n) for n in range(orders)]
    simulation.run()
    return ids


def test_the_faults_come_first_and_their_surroundings_survive_a_long_history():
    simulation = Simulation(faults=[Fault("store_failure", 3)])
    busy(simulation, 60)
    history, lines = simulation.history, report_of(simulation)
    assert lines[0] == "Faults:"
    assert "shop: Fault(kind='store_failure', at=3)" in lines[1]
    assert lines[2].startswith("The seed is 0. Replay with Simulation(0, faults=[Fault(")
    assert lines[1] in lines[3:]
    assert len(lines) <= 30
    left_out = sum(map(int, re.findall(r"\((\d+) more in \.history\)", "\n".join(lines))))
    assert left_out + sum("s  shop: " in line for line in lines[3:]) == len(history)


def test_many_faults_still_fit_one_screen():
    simulation = Simulation(faults=[Fault("crash_after", at) for at in range(0, 60, 4)])
    busy(simulation, 40)
    lines = report_of(simulation)
    assert "    (and 10 more in .faults)" in lines
    assert len(lines) <= 40


def test_an_id_is_whole_once_in_the_report_and_always_in_the_history():
    simulation = Simulation(faults=[])
    _, id = busy(simulation, 2)
    history, lines = simulation.history, report_of(simulation)
    assert lines[0] == "No fault struck."
    assert f"     0.000s  shop: {id} consumed from orders" in history
    assert f"     0.000s  shop: {id} sent to orders" in lines
    assert f"     0.000s  shop: {id.split('-')[0][-4:]}-2 consumed from orders" in lines


def test_a_request_is_shown_with_its_service():
    def hub(qm):
        qm.create_queue("requests")
        Hcsc(qm, "requests").add_service("quote", CallAdapter(lambda request: 4))

    simulation = Simulation(faults=[])
    simulation.add("hub", hub)
    Requester(simulation["hub"], "requests").send("quote", "tea")
    simulation.run()
    assert any(line.endswith(" [quote] sent to requests") for line in report_of(simulation))


def test_a_test_can_still_capture_a_simulations_log():
    with structlog.testing.capture_logs() as lines, Simulation(faults=[]) as simulation:
        simulation.add("shop", lambda qm: qm.create_queue("orders", max_deliveries=1))
        simulation["shop"].listen("orders", lambda message, context: 1 / 0)
        simulation["shop"].send("orders", "x")
        simulation.run()
    assert "delivery.failed" in [line["event"] for line in lines]


def test_pytests_own_failures_carry_the_report():
    with pytest.raises(pytest.fail.Exception) as caught, Simulation(7):
        pytest.fail("wrong")
    assert "Replay with Simulation(7)" in caught.value.__notes__[0]
