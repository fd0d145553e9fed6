"""The console, for active staff: `path("mq/", include("wsr_mq.django.urls"))`. Needs the console extra.

A visitor who is not signed in goes to the admin's login page, or else to `LOGIN_URL`. Other users get 403.
Forms carry Django's CSRF token. Behind a proxy, links follow `SCRIPT_NAME` or `FORCE_SCRIPT_NAME`.
"""

from __future__ import annotations

import functools
import io
import sys
from typing import Any
from urllib.parse import quote, urlencode

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.urls import NoReverseMatch, path, reverse
from django.views.decorators.csrf import csrf_protect

from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import needs
from wsr_mq.django._current import manager
from wsr_mq.django.models import CHANGE_QUEUES

with needs("console"):
    from flask import Flask, Response

    from wsr_mq.console._app import make_app
    from wsr_mq.console._visitor import VISITOR, Visitor

# The console sees no other header. The prefix and the scheme are what Django's settings make of the request.
_PASSED_ON = (
    "REMOTE_ADDR",
    "QUERY_STRING",
    "SERVER_NAME",
    "SERVER_PORT",
    "HTTP_ORIGIN",
    "HTTP_REFERER",
    "HTTP_SEC_FETCH_SITE",
    "HTTP_X_FORWARDED_HOST",
)


@csrf_protect  # also in a project without the middleware
def _serve(request: HttpRequest, page: str = "") -> HttpResponse:
    root = request.META.get("SCRIPT_NAME", "").rstrip("/") + request.path_info.removesuffix(f"/{page}")
    user: Any = request.user
    if not user.is_authenticated:
        query = f"?{request.GET.urlencode()}" if request.GET else ""
        return redirect_to_login(quote(f"{root}/{page}") + query, _admin_login())
    if not (user.is_active and user.is_staff):
        raise PermissionDenied("The console is for active staff.")

    environ = _environ(request, root, page)
    environ[VISITOR] = Visitor(
        name=str(user.get_username()),
        missing_permission=None if user.has_perm(CHANGE_QUEUES) else CHANGE_QUEUES,
        form_fields={"csrfmiddlewaretoken": get_token(request)},
    )
    answer = Response.from_app(_console_of(manager()), environ, buffered=True)
    return HttpResponse(answer.get_data(), status=answer.status_code, headers=dict(answer.headers))


def _admin_login() -> str | None:
    """Where staff sign in. In a project without the admin, None stands for `LOGIN_URL`."""
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return None


@functools.lru_cache(maxsize=1)
def _console_of(qm: QueueManager) -> Flask:
    return make_app([qm], token=None, allow_changes=True)


def _environ(request: HttpRequest, root: str, page: str) -> dict[str, Any]:
    """Made anew, because under ASGI there is none, and under WSGI the CSRF check has read its body."""
    form = urlencode(list(request.POST.lists()), doseq=True).encode()
    return {
        **{key: request.META[key] for key in _PASSED_ON if key in request.META},
        "REQUEST_METHOD": request.method,
        "HTTP_HOST": request.get_host(),
        # WSGI gives a path's bytes as Latin-1.
        "SCRIPT_NAME": root.encode().decode("latin-1"),
        "PATH_INFO": f"/{page}".encode().decode("latin-1"),
        "CONTENT_TYPE": "application/x-www-form-urlencoded",
        "CONTENT_LENGTH": str(len(form)),
        "wsgi.input": io.BytesIO(form),
        "wsgi.errors": sys.stderr,
        "wsgi.url_scheme": request.scheme,
    }


# The console writes on the manager's own connection. On SQLite it would wait for the lock of ATOMIC_REQUESTS.
_view = _serve
for _alias in connections:
    _view = transaction.non_atomic_requests(using=_alias)(_view)

app_name = "wsr_mq"
urlpatterns = [path("", _view, name="console"), path("<path:page>", _view, name="console")]
