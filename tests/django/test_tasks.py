"""The tasks backend, in a project of its own. `.ci/django6` runs this where the usual Django is too old."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import django
import pytest
from psycopg.conninfo import conninfo_to_dict

HAS_TASKS = django.VERSION >= (6, 0)
VARIABLES = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "password": "PGPASSWORD"}
needs_tasks = pytest.mark.skipif(not HAS_TASKS, reason="needs Django 6")


def run_tests(tmp_path, labels, variables):
    folder = shutil.copytree(Path(__file__).parent / "tasks_project", tmp_path / "project")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "DJANGO"))}
    result = subprocess.run(
        [sys.executable, "manage.py", "test", "--noinput", *labels],
        cwd=folder,
        env=env | variables,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^Ran [1-9]\d* tests? ", result.stderr, re.MULTILINE)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """The variables that choose it. Django's runner makes and drops the database itself."""
    if request.param == "sqlite":
        return {}
    parts = conninfo_to_dict(request.getfixturevalue("postgres_url"))
    variables = {VARIABLES[key]: value for key, value in parts.items() if key in VARIABLES}
    return variables | {"PGDATABASE": f"jobs_{os.urandom(6).hex()}"}


@needs_tasks
@pytest.mark.slow
@pytest.mark.posix("killing a worker")
def test_the_projects_own_tests_pass(tmp_path, database):
    run_tests(tmp_path, ["jobs.checks"], database)


@needs_tasks
@pytest.mark.slow
def test_a_test_case_can_enqueue_in_djangos_in_memory_database(tmp_path):
    run_tests(tmp_path, ["jobs.checks.InATestCase", "jobs.checks.WithOtherSettings"], {"IN_MEMORY": "1"})


@needs_tasks
@pytest.mark.slow
def test_tasks_need_no_other_setting(tmp_path):
    labels = ["jobs.checks.InATestCase", "jobs.checks.Workers.test_a_worker_finds_the_tasks_itself"]
    run_tests(tmp_path, labels, {"ONLY_TASKS": "1"})


@pytest.mark.skipif(HAS_TASKS, reason="needs Django 5.2")
def test_an_older_django_is_told_to_upgrade():
    from wsr_mq.django import tasks

    with pytest.raises(ImportError, match=r"needs Django 6 or later.*upgrade Django"):
        _ = tasks.Backend
