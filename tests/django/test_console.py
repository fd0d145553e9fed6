"""The console behind Django's staff login. The cases are in console_probes.py, and run inside the shop."""

import shutil
from pathlib import Path

import pytest
from shops import copy_of_shop

pytestmark = pytest.mark.slow

SETTINGS = """
ROOT_URLCONF = "console_probes"
DATABASES["default"]["ATOMIC_REQUESTS"] = True
"""


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request):
    with copy_of_shop(request) as shop:
        yield shop


def test_the_console_serves_staff_under_wsgi_and_asgi(shop):
    shutil.copy(Path(__file__).parent / "console_probes.py", shop.folder)
    shop.append("settings.py", SETTINGS)
    assert "Found 13 test" in shop.run("manage.py", "test", "console_probes")
