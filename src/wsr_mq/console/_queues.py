"""One queue: its options and its messages."""

from __future__ import annotations

from flask import Blueprint

pages = Blueprint("queues", __name__)
