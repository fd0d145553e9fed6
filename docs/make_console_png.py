"""Retakes console.png from a real run of the demo. It needs chromium: python docs/make_console_png.py"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

command = [sys.executable, "-m", "wsr_mq", "demo", "--console"]
environment = {**os.environ, "WSR_MQ_CONSOLE_TOKEN": ""}  # so that the printed address signs in
with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as demo:
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1200, "height": 860}, device_scale_factor=1.5)
            page.goto(demo.stdout.readline().strip())
            page.get_by_role("searchbox").fill("case-2")
            with page.expect_navigation():
                page.keyboard.press("Enter")
            page.screenshot(path=Path(__file__).with_name("console.png"), full_page=True)
    finally:
        demo.terminate()
