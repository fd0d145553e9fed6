import subprocess
import sys
import textwrap

import pytest
from opentelemetry.sdk.metrics import ExemplarFilter, MeterProvider
from support import drain, logged

from wsr_mq import ConfigurationError, IllegalStateError, run_until_idle
from wsr_mq.otel import instrument


def output_of(script):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.splitlines()


def test_nothing_is_imported_until_asked_for_and_then_only_the_api():
    assert output_of("""
        import sys, wsr_mq, wsr_mq.hcsc
        qm = wsr_mq.QueueManager("main", ":memory:")
        qm.create_queue("in")
        qm.listen("in", lambda message, context: print(message.body))
        def use(body):
            qm.send("in", body)
            wsr_mq.run_until_idle(qm)
            print([name for name in ("", ".sdk", ".semconv") if "opentelemetry" + name in sys.modules])
        use("off")
        import wsr_mq.otel
        wsr_mq.otel.instrument(qm)
        use("on")
    """) == ["off", "[]", "on", "['']"]


@pytest.mark.slow
def test_a_missing_extra_says_what_to_install():
    [line] = output_of("""
        import sys
        sys.modules["opentelemetry"] = None
        try:
            import wsr_mq.otel
        except ImportError as error:
            print(error)
    """)
    assert 'pip install "opentelemetry-api' in line


@pytest.mark.slow
def test_the_global_providers_may_be_set_before_or_after():
    assert output_of("""
        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from opentelemetry.sdk.trace import TracerProvider
        from wsr_mq import QueueManager
        from wsr_mq.otel import instrument

        managers = [QueueManager(name, ":memory:") for name in "abcd"]
        instrument(managers[0], meter_provider=metrics.get_meter_provider())
        instrument(managers[1])
        metrics.set_meter_provider(meters := MeterProvider([reader := InMemoryMetricReader()]))
        trace.set_tracer_provider(TracerProvider())
        instrument(managers[2])
        instrument(managers[3], meter_provider=meters)
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        print(*sorted(point.attributes["wsr_mq.manager"] for point in scope.metrics[0].data.data_points))

        import wsr_mq
        qm = managers[1]
        qm.create_queue("in")
        qm.listen("in", lambda message, context: print(trace.get_current_span().name))
        qm.send("in", "x")
        wsr_mq.run_until_idle(qm)
    """) == ["a b c d", "process in"]


def test_instrumenting_twice_doubles_nothing(main, sdk):
    sdk.instrument(main)
    main.send("in", "x")
    with main.session() as session:
        session.receive("in")
        session.rollback()
    assert [span.name for span in sdk.spans()] == ["send in", "receive in"]
    for name in ["messaging.client.sent.messages", "messaging.client.consumed.messages"]:
        assert sdk.values(name) == {"main/in": 1}
    assert sdk.values("wsr_mq.delivery.failures", "error.type") == {"main/in/RolledBack": 1}
    assert sdk.values("wsr_mq.queue.depth")["main/in"] == 1


def test_instrumenting_again_moves_to_the_new_providers(main, sdk, new_sdk):
    (other := new_sdk()).instrument(main)
    main.send("in", "x")
    assert (sdk.spans(), sdk.values("wsr_mq.queue.depth")) == ([], {})
    assert (len(other.spans()), other.values("wsr_mq.queue.depth")["main/in"]) == (1, 1)


def test_wrong_arguments_are_named(main, sdk):
    with pytest.raises(ConfigurationError, match="not a QueueManager"):
        instrument("main")
    with pytest.raises(ConfigurationError, match="give a TracerProvider"):
        instrument(main, tracer_provider=sdk.meters)
    with pytest.raises(ConfigurationError, match="give a MeterProvider"):
        instrument(main, meter_provider=sdk.tracers)
    main.close()
    with pytest.raises(IllegalStateError):
        instrument(main)


@pytest.mark.parametrize("kind", [RuntimeError, SystemExit])
def test_failing_metrics_fail_no_send_or_delivery(main, sdk, logs, kind):
    class Broken(ExemplarFilter):
        def should_sample(self, *args):
            raise kind("broken")

    meters = MeterProvider(exemplar_filter=Broken(), shutdown_on_exit=False)
    instrument(main, tracer_provider=sdk.tracers, meter_provider=meters)
    main.listen("in", lambda message, context: context.send("out", 1 / message.body))
    for body in (0, 1):
        main.send("in", body)
    run_until_idle(main, advance=True)
    assert (drain(main, "out"), drain(main, "DMQ")) == ([1], [0])
    assert [span.status.is_ok for span in sdk.spans("process in")] == [False, True, False, False]
    assert len(logged(logs, "otel.failed")) == 1
