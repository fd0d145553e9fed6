import re

import pytest

from wsr_mq import run_until_idle


def fail_with(qm, errors, **options):
    """Each message on "q" meets `errors` in turn, again after a redrive."""
    qm.create_queue("q", max_deliveries=len(errors), backoff=0, **options)

    @qm.listener("q")
    def fail(message, context):
        raise errors[message.delivery_count - 1]


def counts(out):
    return [int(count) for count in re.findall(r"\((\d+)\s+times\)", out)]


@pytest.mark.parametrize("format", ["timeline", "mermaid"])
@pytest.mark.slow
def test_repeats_fold_with_their_true_count_past_what_history_keeps(cli, qm, store, format, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    fail_with(qm, [KeyError("a")] * 5 + [ValueError("b")] * 65)
    id = qm.send("q", 1)
    run_until_idle(qm)
    out = cli("trace", id, store, "--format", format).out
    assert (counts(out), out.count("failed")) == ([5, 65], 2)


def test_a_redrive_begins_a_new_count(cli, qm, store):
    fail_with(qm, [KeyError("a")] * 6)
    id = qm.send("q", 1)
    run_until_idle(qm)
    qm.redrive()
    run_until_idle(qm)
    assert counts(cli("trace", id, store, "--format", "mermaid").out) == [6, 6]


def test_deferrals_fold_though_another_messages_lie_between(cli, qm, store):
    qm.create_queue("q")
    left = {"a": 50, "b": 7}

    @qm.listener("q")
    def defer(message, context):
        if message.body == "start":
            context.send("q", "a")
            context.send("q", "b")
        elif left[message.body]:
            left[message.body] -= 1
            context.defer(0)

    id = qm.send("q", "start")
    run_until_idle(qm)
    assert sorted(counts(cli("trace", id, store, "--format", "mermaid").out)) == [7, 50]


def test_mermaid_finds_no_css_in_a_label(cli, qm, store):
    fail_with(qm, [OSError("no stylesheet at file:///a.xsl")])
    id = qm.send("q", 1)
    run_until_idle(qm)
    out = cli("trace", id, store, "--format", "mermaid").out
    assert "OSError: no stylesheet at file#58;#47;#47;#47;a.xsl" in out


@pytest.mark.slow
def test_a_huge_diagram_fits_mermaid_keeps_its_failure_and_counts_the_rest(cli, qm, store):
    qm.create_queue("q", max_deliveries=1)

    @qm.listener("q")
    def spread(message, context):
        for number in range(600 if message.body == "start" else 0):
            context.send("q", number)
        assert message.body != 50

    id = qm.send("q", "start")
    run_until_idle(qm)
    out = cli("trace", id, store, "--format", "mermaid").out
    left_out = [int(number.replace(",", "")) for number in re.findall(r"([\d,]+) more, left out", out)]
    lines = out.splitlines()[2:]
    assert len(out) < 50_000 and len(lines) < 500 and out.count("m1-xm1") == 2
    assert len(lines) - len(left_out) + sum(left_out) == len(cli("trace", id, store, "--json").json())
