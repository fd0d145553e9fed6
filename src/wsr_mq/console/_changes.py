"""Redriving, purging, mending and pausing."""

from __future__ import annotations

from flask import Blueprint

pages = Blueprint("changes", __name__)
