import json
import shutil
import subprocess
import sys

import pytest
from rich.cells import cell_len

from wsr_mq import run_until_idle


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "kept"
    subprocess.run([sys.executable, "-m", "wsr_mq", "demo", folder], check=True, capture_output=True)
    return folder


@pytest.mark.parametrize(
    ("case", "state", "manager", "role", "cause"),
    [
        ("1", "dead", "billing", "component", "card has expired"),
        ("2", "dead", "billing", "component", "LookupError"),
        ("3", "dead", "hub", "hcsc", "ConnectionRefusedError"),
        ("4a", "dead", "hub", "hcsc", "InvalidRequestError"),
        ("4b", "dead", "hub", "hcsc", "ServiceUnavailableError"),
        ("4c", "dead", "hub", "hcsc", "TransformError"),
        ("4d", "dead", "hub", "hcsc", "SendError"),
        ("5", "dead", "shop", "requester", "ConnectionRefusedError"),
        ("7", "fault", "hub", "component", "sold out"),
    ],
)
def test_one_command_locates_each_kept_case(cli, folder, case, state, manager, role, cause):
    found = cli("diagnose", f"case-{case}", *folder.glob("*.db"), "--json").json()
    assert (found["state"], found["manager"], found["role"]) == (state, manager, role)
    assert cause in found["cause"]


def test_the_demo_diagnoses_the_refused_send_and_leaves_no_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = cli("demo")
    assert result.out.split("case-6")[1].splitlines()[1].startswith("refused on shop (requester)")
    assert (result.err, list(tmp_path.iterdir())) == ("", [])


def test_each_case_of_the_demo_is_diagnosed_with_its_number(cli, folder):
    cases = ["1", "2", "3", "4a", "4b", "4c", "4d", "5", "7"]
    answers = [cli("diagnose", f"case-{case}", *folder.iterdir(), "--json").out for case in cases]
    assert [json.loads(answer)["case"] for answer in answers] == cases


def test_the_demo_keeps_out_of_existing_stores(refused, folder):
    assert "give a new folder" in refused("demo", folder)


def test_the_timeline_has_a_lane_for_each_manager_and_marks_failures(cli, folder):
    heading, *lines = cli("trace", "case-2", *folder.iterdir()).out.splitlines()
    assert heading.split() == ["UTC", "shop", "hub", "billing"]
    assert [line.index("×") for line in lines if "×" in line] == [heading.index("billing")] * 3
    assert max(map(len, lines)) <= 80


def test_lanes_line_up_under_japanese_names(cli, open_manager, new_store, connect):
    stores = new_store(), new_store()
    shop, hub = map(open_manager, ("店舗", "本部"), stores)
    hub.create_queue("注文")
    shop.create_transfer_queue("送信", manager="本部", queue="注文")
    connect(shop, hub)
    id = shop.send("送信", 1)
    run_until_idle(shop, hub)
    lines = cli("trace", id, *stores, "--manager", "店舗", "--manager", "本部").out.splitlines()
    [arrival] = [line for line in lines if "arrived" in line]
    assert cell_len(arrival.partition("●")[0]) == cell_len(lines[0].partition("本部")[0])


def test_mermaid_draws_transfers_and_failures_and_escapes_syntax(cli, folder, qm, store):
    out = cli("trace", "case-2", *folder.glob("*.db"), "--format", "mermaid").out
    assert out.startswith("sequenceDiagram\n    participant m1 as shop\n")
    assert (out.count("m1->>m2:"), out.count("m2->>m3:"), out.count("m3-xm3:")) == (1, 1, 3)
    qm.create_queue("<b>;")
    assert "sent to #60;b#62;#59;\n" in cli("trace", qm.send("<b>;", 1), store, "--format", "mermaid").out


@pytest.mark.parametrize("command", ["trace", "diagnose"])
def test_with_one_store_the_next_manager_is_named(cli, folder, command):
    assert "the manager 'hub'" in cli(command, "case-2", folder / "shop.db").out


def test_an_unknown_id_fails_but_still_gives_json(cli, refused, folder):
    store = folder / "shop.db"
    assert "no record" in refused("trace", "nothing", store)
    assert "no record" in refused("diagnose", "nothing", store)
    assert cli("trace", "nothing", store, "--json", status=1).json() == []
    assert cli("diagnose", "nothing", store, "--json", status=1).json()["state"] == "unknown"


def test_a_store_may_be_repeated_but_a_copy_of_it_is_refused(cli, refused, folder, tmp_path):
    store = folder / "shop.db"
    assert cli("trace", "case-5", store, store, "--json").json()[-1]["kind"] == "message.dead"
    assert "leave out the copy" in refused("trace", "case-5", store, shutil.copy(store, tmp_path))
