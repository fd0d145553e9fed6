"""The manual is true of the code: its snippets run, its links resolve, and its reference is complete."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote

import attrs
import pytest

import wsr_mq

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(
    r"^(?P<skip> *<!-- not run -->\n)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL
)
EVENT = r"[a-z]+\.[a-z_]+"
# Span attributes, WSGI keys, Flask endpoints and modules.
OTHERS = ("django.", "error.", "messaging.", "wsgi.", "calls.", "hypothesis.", "pydantic.")
CONFTEST = f"""\
from hypothesis import HealthCheck, configuration, settings

configuration.set_hypothesis_home_dir({str(ROOT / ".hypothesis")!r})  # its Unicode tables are slow to make
settings.register_profile(
    "docs", max_examples=20, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("docs")
"""


def read(path):
    return path.read_text(encoding="utf-8")


def program(page):
    """The page's Python blocks, each at its own line, so that a traceback's numbers are the page's."""
    text, code = read(page), ""
    for block in FENCE.finditer(text):
        if block["language"] == "python" and not block["skip"]:
            gap = text.count("\n", 0, block.start("code")) - code.count("\n")
            code += "\n" * gap + textwrap.dedent(block["code"])
    return code


def prose(page):
    return FENCE.sub("", read(page))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def in_source(pattern, only_with=""):
    texts = map(read, (ROOT / "src").rglob("*.py"))
    return {name for text in texts if only_with in text for name in re.findall(pattern, text)}


def in_reference(pattern, section=None):
    text = read(ROOT / "docs" / "reference.md")
    if section:
        text = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    return set(re.findall(pattern, text, re.MULTILINE))


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_a_pages_snippets_run_as_one_program(page, tmp_path):
    script, folder, code = tmp_path / "page.py", tmp_path / "empty", program(page)
    script.write_text(code, encoding="utf-8")
    (tmp_path / "conftest.py").write_text(CONFTEST, encoding="utf-8")
    folder.mkdir()
    runner = ["-m", "pytest", "-q"] if re.search(r"^(async )?def test_", code, re.MULTILINE) else []
    result = subprocess.run(
        [sys.executable, *runner, script], cwd=folder, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stdout + result.stderr


def steady(output):
    """Without the ids, dates and times, which differ in each run."""
    return re.sub(r"ID:[\w-]+|\d{4}-\d\d-\d\d|\d\d:\d\d:[\d.]+", "_", output).strip()


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="the tutorial is for a POSIX shell")
def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    page = ROOT / "docs" / "tutorial.md"
    (tmp_path / "shop.py").write_text(program(page).lstrip(), encoding="utf-8")
    session = "".join(block["code"] for block in FENCE.finditer(read(page)) if block["language"] == "console")
    steps = [step.partition("\n") for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUTF8": "1"}
    assert steps
    for command, _, shown in steps:
        result = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, encoding="utf-8", timeout=60
        )
        assert result.returncode == 0, result.stderr
        pattern = ".*".join(map(re.escape, steady(shown).split("...")))
        assert re.fullmatch(pattern, steady(result.stdout), re.DOTALL), f"$ {command}\n{result.stdout}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_reference_lists_exactly_the_error_codes():
    named = in_source(r'\berror_code(?:: str)? ?= ?"(\w+)"')
    # The drivers look theirs up in tables, where each stands before its remedy.
    looked_up = in_source(r'"([a-z]+_[a-z_]+)",\s+"\w+ [^"]*"', only_with="error_code=code")
    assert in_reference(r"^\|[^|]*\| `(\w+)` \|", "Errors") == named | looked_up


def test_the_reference_lists_exactly_the_error_classes():
    classes = in_source(r"\nclass (\w+)\(JMSException\)") | {"JMSException"}
    assert in_reference(r"^\| `(\w+)` \|", "Errors") == classes


def test_the_reference_lists_exactly_the_event_kinds_and_log_events():
    events = {
        name for name in in_source(f'"({EVENT})"') if not name.startswith(OTHERS) and ".html" not in name
    }
    assert in_reference(f"`({EVENT})`", "Events") == events


def test_the_reference_names_every_public_class_call_and_field():
    names = set(wsr_mq.__all__)
    for public in (getattr(wsr_mq, name) for name in wsr_mq.__all__):
        names |= set(attrs.fields_dict(public) if attrs.has(public) else vars(public))
    documented = set(re.findall(r"\w+", " ".join(in_reference(r"`([^`]+)`"))))
    assert {name for name in names if not name.startswith("_")} - documented == set()
