"""The overview of all managers, and the lists of workers and instances."""

from __future__ import annotations

from flask import Blueprint

pages = Blueprint("overview", __name__)
