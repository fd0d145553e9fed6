"""Runs the example shop as a user does: in processes of its own."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

VARIABLES = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "password": "PGPASSWORD"}


class Shop:
    def __init__(self, folder):
        self.folder = shutil.copytree(
            Path(__file__).parent.parent / "examples" / "django_shop",
            folder,
            ignore=shutil.ignore_patterns("*.sqlite3*"),
        )
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("PG", "DJANGO"))
        }

    def append(self, file, text):
        with open(self.folder / "shop" / file, "a") as source:
            source.write(f"\n{text}\n")

    def run(self, *arguments):
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=80,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def evaluate(self, code):
        return self.run("manage.py", "shell", "-v0", "-c", f"from wsr_mq.django import *\n{code}").strip()

    @contextlib.contextmanager
    def running(self, *arguments, **options):
        with subprocess.Popen(
            [sys.executable, *arguments], cwd=self.folder, env=self.env, **options
        ) as process:
            try:
                yield process
            finally:
                process.terminate()
        assert process.returncode == 0


@contextlib.contextmanager
def copy_of_shop(request):
    """On a new database, of the kind that is the fixture's parameter."""
    shop = Shop(request.getfixturevalue("tmp_path") / "project")
    if getattr(request, "param", "sqlite") == "sqlite":
        yield shop
        return
    url, name = request.getfixturevalue("postgres_url"), f"shop_{os.urandom(6).hex()}"
    shop.env |= {VARIABLES[key]: value for key, value in conninfo_to_dict(url).items() if key in VARIABLES}
    shop.env["PGDATABASE"] = name
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield shop
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
