import base64
import signal
from unittest.mock import ANY

import pytest
from rich.cells import cell_len

from wsr_mq import run_until_idle

HOSTILE = "[/bold][red]:smile:\x1b[2J\x9b\r\u202e"


def test_queues_shows_depth_pause_and_last_error(cli, qm, shop):
    qm.pause("orders", "send")
    out = cli("queues", shop).out
    assert ["DMQ", "dead", "5", "5", "0", "0"] in [line.split()[:6] for line in out.splitlines()]
    assert "orders: paused (send)" in out
    assert "orders: last error: KeyError: 'order 4'" in out
    found = {stats["queue"]: stats for stats in cli("queues", shop, "--json").json()}
    assert (found["DMQ"]["depth"], found["orders"]["last_error"]["type"]) == (5, "KeyError")


def test_japanese_names_line_up(cli, qm, store):
    qm.create_queue("注文キュー")
    assert len({cell_len(line) for line in cli("queues", store).out.splitlines()}) == 1


@pytest.mark.posix("signals")
@pytest.mark.slow
def test_watch_shows_changes_until_interrupted(spawn, qm, store):
    process = spawn("queues", store, "--watch")
    assert "depth" in process.stdout.readline()
    qm.create_queue("later")
    assert any("later" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_browse_gives_strict_json_for_every_kind_of_body(cli, qm, store):
    qm.create_queue("q")
    assert cli("browse", store, "q", "--json").json() == []
    ids = [qm.send("q", body, properties={"x": float("inf")}) for body in ("注文", b"\xff", {"a": [1]})]
    found = cli("browse", store, "q", "--json").json()
    assert [(m["id"], m["body_type"], m["body"]) for m in found] == [
        (ids[0], "text", "注文"),
        (ids[1], "bytes", base64.b64encode(b"\xff").decode()),
        (ids[2], "json", {"a": [1]}),
    ]
    assert qm.depth("q") == 3


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["--limit", 2], [0, 1]),
        (["--selector", "n > 2"], [3, 4]),
        (["--error-type", "ValueError", "--source", "orders"], [0, 1]),
        (["--reason", "expired"], []),
        (["--id", "ID:none"], []),
    ],
)
def test_browse_takes_the_filters(cli, shop, filters, expected):
    assert [m["body"] for m in cli("browse", shop, "DMQ", "--json", *filters).json()] == expected


@pytest.mark.slow
def test_browse_ends_quietly_when_its_reader_goes(spawn, qm, store):
    qm.create_queue("q")
    with qm.session() as session:
        for _ in range(2000):
            session.send("q", "x" * 200)
    process = spawn("browse", store, "q")
    assert process.stdout.readline().startswith("ID:")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 1)


def test_dead_groups_by_cause_and_shows_one_of_the_largest_group(cli, shop):
    out = cli("dead", shop).out
    assert [line.partition(":")[0].split() for line in out.splitlines() if " orders  " in line] == [
        ["3", "orders", "max_deliveries", "KeyError"],
        ["2", "orders", "max_deliveries", "ValueError"],
    ]
    assert out.count("Traceback") == 1
    assert out.endswith("KeyError: 'order 2'\n")


def test_dead_narrows_to_the_filters(cli, shop):
    found = cli("dead", shop, "--selector", "n = 1", "--json").json()
    assert found["groups"] == [
        {"count": 1, "source": "orders", "reason": "max_deliveries", "error_type": "ValueError", "cause": ANY}
    ]
    assert found["example"]["dead"]["error"]["text"] == "order 1"
    assert cli("dead", shop, "--reason", "expired").out == "0 messages in DMQ matching\n"


@pytest.mark.parametrize(
    "command", ["queues {}", "browse {} DMQ", "dead {}", "trace id {}", "diagnose id {}"]
)
def test_stored_text_is_neither_markup_nor_escapes(cli, qm, store, command):
    qm.create_queue("[/q]", max_deliveries=1)

    @qm.listener("[/q]")
    def fail(message, context):
        raise ValueError(message.body)

    qm.send("[/q]", HOSTILE, properties={"p": HOSTILE}, type=HOSTILE, correlation_id="id")
    run_until_idle(qm)
    out = cli(*(word.format(store) for word in command.split())).out
    assert r"[/bold][red]:smile:\x1b[2J" in out
    assert out.replace("\n", "").isprintable()


def test_a_cause_is_copied_from_dead_to_redrive_and_purge(cli, shop):
    first, second = (
        line.split(None, 3)[3] for line in cli("dead", shop).out.splitlines() if " orders  " in line
    )
    assert cli("redrive", shop, "--cause", first).out == "Redrove 3 messages from DMQ.\n"
    assert cli("purge", shop, "DMQ", "--cause", second, "--yes").out == "Purged 2 messages from DMQ.\n"
