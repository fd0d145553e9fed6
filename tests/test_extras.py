"""A missing extra's advice installs what the extra would."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

tomllib = pytest.importorskip("tomllib")

SCRIPT = """
import sys
missing = "cattrs click cronsim flask django lxml opentelemetry psycopg hypothesis"
sys.modules.update(dict.fromkeys(missing.split()))
import importlib, wsr_mq, wsr_mq.__main__, wsr_mq.hcsc
for use in [
    wsr_mq.__main__.main,
    lambda: wsr_mq.Message(5).body_as(int),
    lambda: wsr_mq.hcsc.Xslt("<a/>"),
    lambda: wsr_mq.QueueManager("shop", "postgresql://%"),
    lambda: wsr_mq.QueueManager("shop", ":memory:").schedule("nightly", "jobs", None, cron="0 3 * * *"),
    *(lambda name=name: importlib.import_module(f"wsr_mq.{name}")
      for name in ("console", "django", "otel", "testing.strategies")),
]:
    try:
        use()
    except (wsr_mq.ConfigurationError, SystemExit) as error:
        print(error)
"""


@pytest.mark.posix("PostgreSQL")
def test_the_advice_names_the_packages_of_each_extra():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).splitlines()
    advice = {line.split("'")[1]: shlex.split(line.partition("pip install")[2]) for line in lines}
    assert advice == {name: extras[name] for name in extras.keys() - {"all", "dev", "lint", "bench"}}
