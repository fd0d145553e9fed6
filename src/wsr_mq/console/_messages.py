"""Dead messages in groups, and one message."""

from __future__ import annotations

from flask import Blueprint

pages = Blueprint("messages", __name__)
