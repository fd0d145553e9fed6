"""Keeps the console closed: the token, the origin of a change, and what a browser may do with a page."""

from __future__ import annotations

import hashlib
import hmac
import re
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlencode, urlsplit

from flask import Flask, abort, after_this_request, g, redirect, render_template, request
from werkzeug import Response

from wsr_mq._model.tokens import is_token
from wsr_mq.console._visitor import visitor

_SIGNED_IN = 12 * 3600  # seconds
_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)+", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def install(app: Flask, token: str | None) -> None:
    if token is None:
        app.before_request(_admit_visitor)
    else:
        _admit_by_token(app, token)

    @app.after_request
    def harden(response: Any) -> Any:
        response.headers.update(_HEADERS)
        return response

    app.wsgi_app = _behind_proxy(app.wsgi_app)  # type: ignore[method-assign]


def _admit_visitor() -> None:
    if visitor() is None:
        abort(403, "Nobody is signed in.")
    _check_origin(has_secret=True)  # the application has checked its CSRF token


def _admit_by_token(app: Flask, token: str) -> None:
    def signed(text: str) -> str:
        return hmac.new(token.encode(), f"wsr_mq console {text}".encode(), hashlib.sha256).hexdigest()

    cookie = f"wsr_mq_{signed('cookie')[:8]}"  # cookies ignore ports, so each token needs a name of its own

    def has_cookie() -> bool:
        until, _, signature = request.cookies.get(cookie, "").partition(".")
        return (
            bool(re.fullmatch("[0-9]{1,12}", until))
            and is_token(signature, signed(until))
            and time.time() < int(until)
        )

    def set_cookie(response: Response) -> Response:
        until = str(int(time.time()) + _SIGNED_IN)
        response.set_cookie(cookie, f"{until}.{signed(until)}", max_age=_SIGNED_IN, **_cookie_options())
        return response

    @app.before_request
    def admit() -> Response | tuple[str, int, dict[str, str]] | None:
        if request.endpoint == "static":  # the sign-in page needs them, and they tell nothing
            return None
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        bearer = scheme.lower() == "bearer" and is_token(given.strip(), token)
        offered = None if bearer else _offered()
        if offered is not None and is_token(offered.strip(), token):
            after_this_request(set_cookie)
            return None if posted_fields() else _same_page(app)  # an interrupted change goes on
        if not (bearer or has_cookie()) or (offered is not None and request.method == "POST"):
            return (
                render_template("sign_in.html", wrong=offered is not None, fields=posted_fields()),
                401,
                {"WWW-Authenticate": "Bearer"},
            )
        _check_origin(has_secret=bearer)
        g.can_sign_out = not bearer
        return None

    @app.post("/sign-out")
    def sign_out() -> Response:
        response = redirect(f"{request.script_root}/", 303)
        response.delete_cookie(cookie, **_cookie_options())
        return response


def _cookie_options() -> dict[str, Any]:
    return {
        "path": request.script_root or "/",
        "secure": request.is_secure,
        "httponly": True,
        "samesite": "Lax",
    }


def _same_page(app: Flask) -> Response:
    """Without the token in its address."""
    query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
    path = request.path if app.url_map.bind("").test(request.path, "GET") else "/"
    return redirect(f"{request.script_root}{path}{'?' * bool(query)}{query}", 303)


def posted_fields() -> dict[str, str]:
    """Of a change that was not made, for a form that submits it again.

    What another site posted is dropped, or that form would pass it off as the console's own.
    """
    if request.method != "POST" or request.blueprint != "changes" or not _same_origin(has_secret=True):
        return {}
    return {name: value for name, value in request.form.items() if name != "token"}


def _offered() -> str | None:
    """What was typed comes first: the form is posted to an address that may hold an outdated token."""
    return request.form.get("token") if request.method == "POST" else request.args.get("token")


def _check_origin(has_secret: bool) -> None:
    if request.method not in ("GET", "HEAD") and not _same_origin(has_secret):
        abort(403, "A change must come from one of the console's own pages.")


def _same_origin(has_secret: bool) -> bool:
    """A browser says where a request comes from. A program with a token in hand need not."""
    if fetched := request.headers.get("Sec-Fetch-Site"):
        return fetched == "same-origin"
    if (origin := request.headers.get("Origin") or request.headers.get("Referer")) is None:
        return has_secret
    try:
        host = urlsplit(origin).netloc
    except ValueError:
        return False
    forwarded = request.headers.get("X-Forwarded-Host", "").partition(",")[0].strip()
    return bool(host) and host in (request.host, forwarded)


def _behind_proxy(app: Callable[..., Iterable[bytes]]) -> Callable[..., Iterable[bytes]]:
    """These two headers only shape the caller's own links and cookie, so anyone may send them."""

    def forwarded(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if _PREFIX.fullmatch(prefix := environ.get("HTTP_X_FORWARDED_PREFIX", "").rstrip("/")):
            environ["SCRIPT_NAME"] = prefix + environ.get("SCRIPT_NAME", "")
        # Each proxy adds the scheme by which it was reached, so the browser's is the first.
        if environ.get("HTTP_X_FORWARDED_PROTO", "").partition(",")[0].strip().lower() == "https":
            environ["wsgi.url_scheme"] = "https"
        return app(environ, start_response)

    return forwarded
