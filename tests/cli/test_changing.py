import pytest
from support import bodies

MIB = 2**20


@pytest.fixture
def send(cli, open_manager, store):
    """Sends with the command, and returns the message."""
    qm = open_manager("main", store)
    qm.create_queue("q")

    def send(*arguments, **options):
        printed = cli("send", store, "q", *arguments, **options).out
        message = qm.receive("q", timeout=0)
        assert printed == message.id + "\n"
        return message

    return send


@pytest.mark.parametrize(
    ("data", "options", "body"),
    [
        (b"", [], ""),
        (b"\xef\xbb\xbfone\r\n", [], "one\r\n"),
        (b'\xef\xbb\xbf{"a": 1}\r\n', ["--json"], {"a": 1}),
        ("注文".encode("cp932"), ["--encoding", "cp932"], "注文"),
        ("[1]".encode("utf-16"), ["--encoding", "utf-16", "--json"], [1]),
        (b"\xef\xbb\xbf\xff", ["--bytes"], b"\xef\xbb\xbf\xff"),
    ],
)
def test_send_reads_a_file_or_standard_input_as_saved(send, tmp_path, data, options, body):
    (tmp_path / "body").write_bytes(data)
    assert send("--file", tmp_path / "body", *options).body == body
    assert send(*options, stdin=data).body == body


def test_send_takes_an_argument_with_headers_and_properties(send):
    message = send("12", "-p", "zip=007", "-P", "n=7", "--priority", 9, "--group", "g", "--ttl", 60)
    assert (message.body, message.priority, message.group) == ("12", 9, "g")
    assert message.properties == {"zip": "007", "n": 7}
    assert message.expires_at


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [(b"\xff", [], "--encoding"), (b"{", ["--json"], "not JSON"), (b"[" * 99_999, ["--json"], "JSON")],
    ids=["not text", "not JSON", "too deep"],
)
def test_send_refuses_a_body_that_it_cannot_read(refused, qm, shop, data, options, words):
    assert words in refused("send", shop, "orders", *options, stdin=data)
    assert qm.depth("orders") == 0


@pytest.mark.posix("a truncate that writes no zeros")
def test_send_refuses_a_huge_file_without_reading_it_all(refused, shop, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(100_000 * MIB)  # sparse, and more than fits in memory
    assert "64 MiB" in refused("send", shop, "orders", "--file", tmp_path / "huge")


def test_redrive_moves_what_the_dry_run_counted(cli, qm, shop):
    arguments = "redrive", shop, "--error-type", "KeyError", "--limit", 2
    assert cli(*arguments, "--dry-run").out == "Would redrive 2 messages from DMQ.\n"
    assert qm.depth("orders") == 0
    assert cli(*arguments).out == "Redrove 2 messages from DMQ.\n"
    assert bodies(qm, "orders") == [2, 3]


def test_redrive_says_how_many_stay_dead(cli, qm, shop):
    qm.create_queue("orders", capacity=1)
    assert "full or gone: 4 messages" in cli("redrive", shop).out


@pytest.mark.parametrize(
    ("options", "answer", "status", "left"),
    [
        ([], b"y\n", 0, 3),
        (["--yes"], b"", 0, 3),
        ([], b"n\n", 1, 5),
        ([], b"", 1, 5),
        (["--dry-run", "--yes"], b"", 0, 5),
    ],
)
def test_purge_deletes_only_when_told_to(cli, qm, shop, options, answer, status, left):
    result = cli("purge", shop, "DMQ", "--selector", "n < 2", *options, stdin=answer, status=status)
    assert "2 messages" in result.out + result.err
    assert qm.depth("DMQ") == left


@pytest.mark.parametrize("empty", ["", " "])
def test_purge_refuses_an_empty_selector(cli, qm, shop, empty):
    depth = qm.depth("DMQ")
    assert "--selector is empty" in cli("purge", shop, "DMQ", "--selector", empty, "--yes", status=2).err
    assert qm.depth("DMQ") == depth > 0


@pytest.mark.slow
def test_purge_spares_what_arrives_while_it_asks_and_logs_to_standard_error(spawn, qm, shop):
    qm.send("orders", "old")
    process = spawn("purge", shop, "orders")
    assert "Delete 1 message" in process.stderr.readline()
    qm.send("orders", "new")
    out, err = process.communicate("y\n")
    assert out == "Purged 1 message from orders.\n"
    assert "queue.purged" in err
    assert bodies(qm, "orders") == ["new"]


def test_pause_and_resume_take_a_side(cli, qm, shop):
    cli("pause", shop, "orders")
    assert cli("resume", shop, "orders", "--side", "send").out == "orders is paused (receive).\n"
    assert qm.stats("orders").paused_side == "receive"


def test_a_calls_id_selects_its_messages_and_a_messages_id_only_that_one(cli, qm, store):
    qm.create_queue("orders")
    first = qm.send("orders", "first")
    qm.send("orders", "reply", correlation_id=first)
    qm.send("orders", "call", properties={"CSCCorrelationID": "order-7"})
    cli("purge", store, "orders", "--yes", "--id", "order-7", "--id", first)
    assert [message.body for message in qm.browse("orders")] == ["reply"]


@pytest.mark.parametrize("command", [["redrive"], ["purge", "--yes"], ["purge", "--dry-run"]])
def test_a_filter_that_matches_nothing_gets_a_hint_and_is_no_error(cli, qm, store, command):
    assert cli(*command, store, "DMQ").err == ""
    result = cli(*command, store, "DMQ", "--source", "typo")
    assert result.out.endswith(" 0 messages from DMQ.\n")
    assert "Nothing in DMQ matches" in result.err and "wsr-mq dead" in result.err
    assert "wsr-mq diagnose" in cli(*command, store, "DMQ", "--id", "typo").err


def test_a_purge_tells_a_message_in_flight_from_no_match(cli, qm, store):
    qm.create_queue("q")
    id = qm.send("q", 1)
    with qm.session() as session:
        session.receive("q", timeout=0)
        assert "is being handled" in cli("purge", store, "q", "--id", id).err
        assert "wsr-mq browse" in cli("purge", store, "q", "--id", "typo").err
