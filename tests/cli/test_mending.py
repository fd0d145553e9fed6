import pytest
from support import bodies

from wsr_mq import Backoff, run_until_idle


def kill(qm, body):
    qm.create_queue("q", max_deliveries=1)
    qm.listen("q", lambda message, context: 1 / 0)
    id = qm.send("q", body)
    run_until_idle(qm)
    return id


@pytest.mark.parametrize(
    ("old", "flags", "new"),
    [
        ({"n": 0}, [], {"n": "é"}),
        ("text", [], '{"n": "é"}'),
        (b"bytes", [], '{"n": "é"}'.encode("utf-8-sig")),
        ({"n": 0}, ["--text"], '{"n": "é"}'),
        ("text", ["--json"], {"n": "é"}),
        (None, ["--bytes"], '{"n": "é"}'.encode("utf-8-sig")),
    ],
)
def test_a_new_body_is_of_the_old_kind_unless_a_flag_says(cli, qm, store, tmp_path, old, flags, new):
    id = kill(qm, old)
    (tmp_path / "new").write_text('{"n": "é"}', encoding="utf-8-sig")
    cli("redrive", store, "--file", tmp_path / "new", "--dry-run", *flags)
    assert bodies(qm, "DMQ") == [old]
    cli("redrive", store, "--file", tmp_path / "new", *flags)
    assert [(message.id, message.body) for message in qm.browse("q")] == [(id, new)]


def test_text_that_held_json_stays_json_unless_a_flag_says(cli, refused, qm, store):
    kill(qm, '{"n": 0}')
    assert "line 1 column 6" in refused("redrive", store, "--file", "-", stdin=b'{"n" 1}', status=1)
    cli("redrive", store, "--file", "-", "--text", stdin=b'{"n" 1}')
    assert bodies(qm, "q") == ['{"n" 1}']


@pytest.mark.parametrize(
    ("flags", "data", "status", "words"),
    [
        ("--file -", b"1", 1, "several match"),
        ("--file - --id typo", b"1", 1, "none matches"),
        ("--file - --selector n=1", b"{", 1, "not JSON"),
        ("--file - --selector n=1", b'{"a": 1,\n"a": 2}', 1, 'repeats the key "a", at line 2 column 1'),
        ("--file - --selector n=1", b"12345678901234567.89", 1, "cannot be stored exactly"),
        ("--file - --selector n=1", b"\xff", 1, "--encoding"),
        ("--file - --json --text", b"1", 2, "not both"),
        ("--json", b"1", 2, "--file"),
    ],
)
def test_a_refused_new_body_moves_nothing(refused, qm, shop, flags, data, status, words):
    assert words in refused("redrive", shop, *flags.split(), stdin=data, status=status)
    assert bodies(qm, "DMQ") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("flags", "changed"),
    [
        ("--max-deliveries none --capacity 7", {"max_deliveries": None, "capacity": 7}),
        ("--ttl none --dead-queue none", {"ttl": None, "dead_queue": None}),
        ("--no-ordered --dedup-window 0", {"ordered": False, "dedup_window": 0}),
        ("--backoff 2", {"backoff": Backoff(2, 1, 2, 0)}),
        ("--backoff 2,3,60,0.5", {"backoff": Backoff(2, 3, 60, 0.5)}),
        ("--dead-fallback discard --on-expiry discard", {"dead_fallback": "discard", "on_expiry": "discard"}),
    ],
)
def test_alter_changes_only_what_is_given(cli, qm, store, flags, changed):
    qm.create_queue("q", ttl=60, ordered=True)
    before = qm.options("q")
    cli("alter", store, "q", *flags.split())
    assert qm.options("q") == {**before, **changed}


def test_an_alteration_is_marked_until_it_is_reset(cli, qm, store):
    def marked():
        return [line for line in cli("options", store, "q").out.splitlines() if "altered" in line]

    qm.create_queue("q", ttl=60)
    cli("alter", store, "q", "--ttl", "none")
    assert marked() == ["ttl: none (altered; declared as 60)"]
    cli("alter", store, "q", "--reset")
    assert (marked(), qm.options("q")["ttl"]) == ([], 60)


def test_options_are_shown_as_alter_takes_them(cli, qm, store):
    qm.create_queue("q", ttl=1.5, max_deliveries=None)
    assert {"ttl: 1.5", "max_deliveries: none", "backoff: 1,2,300,0.1"} < set(
        cli("options", store, "q").out.splitlines()
    )
    found = cli("options", store, "q", "--json").json()
    assert {**found, "backoff": Backoff(**found["backoff"])} == qm.options("q")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, "nothing to change"),
        ("--reset --capacity 5", 2, "alone"),
        ("--capacity many", 2, "N or none"),
        ("--backoff 1,2,3,0,5", 2, "INITIAL"),
        ("--capacity 5 --ttl 0", 1, "ttl"),
    ],
)
def test_a_refused_alter_changes_nothing(refused, qm, store, flags, status, words):
    qm.create_queue("q")
    before = qm.options("q")
    assert words in refused("alter", store, "q", *flags.split(), status=status)
    assert qm.options("q") == before


def test_send_at_waits_for_an_instant_that_has_a_zone(cli, refused, qm, store):
    qm.create_queue("q")
    cli("send", store, "q", "later", "--at", "2200-01-31T09:00Z")
    cli("send", store, "q", "past", "--at", "2001-01-31T09:00+09:00")
    assert "time zone" in refused("send", store, "q", "x", "--at", "2030-01-31T09:00", status=2)
    assert "no instant" in refused("send", store, "q", "x", "--at", "tomorrow", status=2)
    assert (qm.stats("q").delayed, qm.stats("q").ready) == (1, 1)
