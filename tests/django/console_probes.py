"""Django test cases that test_console.py runs in the shop. They call the real WSGI and ASGI handlers."""

import asyncio
import html
import io
import re

import httpx
from django.contrib.auth.models import Permission, User
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.test import TransactionTestCase, modify_settings, override_settings
from django.urls import include, path, set_script_prefix

from wsr_mq import QueuePausedError, run_until_idle
from wsr_mq.django import manager, send

urlpatterns = [
    path(prefix, include("wsr_mq.django.urls", name)) for prefix, name in [("mq/", "a"), ("é/q/", "b")]
]
QUEUE = "/mq/queue?m=0&queue=mail"


def first_form(page):
    """The address and the hidden fields of the first form that is posted."""
    form = re.search(r'<form[^>]*method="post" action="(.*?)">(.*?)</form>', page.text, re.DOTALL)
    fields = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form[2])
    return html.unescape(form[1]), {name: html.unescape(value) for name, value in fields}


class UnderWsgi(TransactionTestCase):
    def setUp(self):
        self.cookies = httpx.Cookies()
        self.addCleanup(set_script_prefix, "/")

    def exchange(self, request):
        # httpx gives the path as text, where WSGI wants its bytes as Latin-1.
        application = get_wsgi_application()

        def served(environ, start_response):
            environ["PATH_INFO"] = environ["PATH_INFO"].encode().decode("latin-1")
            return application(environ, start_response)

        response = httpx.WSGITransport(served).handle_request(request)
        response.read()
        return response

    def ask(self, address, data=None, **options):
        method = "GET" if data is None else "POST"
        request = httpx.Request(
            method, f"http://localhost{address}", data=data, cookies=self.cookies, **options
        )
        response = self.exchange(request)
        response.request = request
        self.cookies.extract_cookies(response)
        return response

    def sign_in(self, name="operator", **flags):
        user = User.objects.create(username=name, **flags)
        self.client.force_login(user)
        self.cookies.set("sessionid", self.client.cookies["sessionid"].value)
        return user

    def is_paused(self):
        try:
            send("mail", 1)
        except QueuePausedError:
            return True
        return False

    def test_only_active_staff_get_in(self):
        answer = self.ask(QUEUE)
        self.assertEqual(answer.headers["Location"], "/accounts/login/?next=/mq/queue%3Fm%3D0%26queue%3Dmail")
        self.sign_in("customer", is_superuser=True)
        self.assertEqual(self.ask("/mq/").status_code, 403)
        self.sign_in("former", is_staff=True, is_active=False)
        self.assertEqual(self.ask("/mq/").status_code, 302)
        self.sign_in(is_staff=True)
        for page in ("", "dead", "workers", "instances", "search?q=é", "static/console.css"):
            answer = self.ask(f"/mq/{page}")
            self.assertEqual(answer.status_code, 200, page)
            self.assertIn("frame-ancestors 'none'", answer.headers["Content-Security-Policy"])
        self.assertEqual(self.ask("/mq/nothing").status_code, 404)

    def test_a_change_needs_the_permission_and_is_logged_with_its_user(self):
        user = self.sign_in(is_staff=True)
        self.assertNotIn('method="post"', self.ask(QUEUE).text)
        fields = {"m": "0", "queue": "mail", "csrfmiddlewaretoken": self.cookies["csrftoken"]}
        for change in ("pause", "resume", "purge", "redrive", "mend", "instance/cancel"):
            answer = self.ask(f"/mq/{change}", fields)
            self.assertContainsText(answer, 403, "wsr_mq.change_queues")
        self.assertFalse(self.is_paused())

        user.user_permissions.add(Permission.objects.get(content_type__app_label="wsr_mq"))
        with self.assertLogs("wsr_mq", "WARNING") as logs:
            self.assertEqual(self.ask(*first_form(self.ask(QUEUE))).status_code, 303)
        self.assertEqual(
            [(line.event, line.user) for line in logs.records], [("console.changed", "operator")]
        )
        self.assertTrue(self.is_paused())

    def assertContainsText(self, answer, status, text):
        self.assertEqual(answer.status_code, status)
        self.assertIn(text, answer.text)

    def test_a_post_needs_the_token_and_the_consoles_origin_with_or_without_the_middleware(self):
        self.sign_in(is_staff=True, is_superuser=True)
        action, fields = first_form(self.ask(QUEUE))
        for removed in ([], ["django.middleware.csrf.CsrfViewMiddleware"]):
            with modify_settings(MIDDLEWARE={"remove": removed}):
                self.assertEqual(self.ask(action, {**fields, "csrfmiddlewaretoken": ""}).status_code, 403)
                for headers in ({"Origin": "http://example.invalid"}, {"Sec-Fetch-Site": "cross-site"}):
                    self.assertEqual(self.ask(action, fields, headers=headers).status_code, 403)
        self.assertFalse(self.is_paused())
        self.assertEqual(self.ask(action, fields, headers={"Origin": "http://localhost"}).status_code, 303)

    def test_a_dead_message_is_mended_and_purged(self):
        self.sign_in(is_staff=True, is_superuser=True)
        manager().create_queue("work", max_deliveries=1)
        manager().listen("work", lambda message, context: 1 / 0)
        which = f"?m=0&queue=DMQ&id={send('work', 'old')}"
        with self.assertLogs("wsr_mq"):
            run_until_idle(manager())
            action, fields = first_form(self.ask(f"/mq/mend{which}"))
            self.assertEqual(self.ask(action, {**fields, "body": "né & 新"}).status_code, 303)
            self.assertEqual([message.body for message in manager().browse("work")], ["né & 新"])
            run_until_idle(manager())
            self.assertEqual(manager().depth("DMQ"), 1)
            self.assertEqual(self.ask(*first_form(self.ask(f"/mq/purge{which}"))).status_code, 303)
        self.assertEqual(manager().depth("DMQ"), 0)

    @override_settings(FORCE_SCRIPT_NAME="/site")
    def test_links_and_redirects_keep_the_prefix(self):
        self.assertTrue(self.ask("/mq/dead").headers["Location"].endswith("?next=/site/mq/dead"))
        self.sign_in(is_staff=True, is_superuser=True)
        page = self.ask(QUEUE)
        for link in re.findall(r'(?:href|action|src)="(/.*?)"', page.text):
            self.assertTrue(link.startswith("/site/mq/"), link)
        action, fields = first_form(page)
        self.assertEqual(self.ask(action.removeprefix("/site"), fields).headers["Location"], f"/site{QUEUE}")

    def test_it_can_be_included_anywhere(self):
        self.sign_in(is_staff=True)
        self.assertContainsText(self.ask("/é/q/dead"), 200, "/é/q/static/console.css")


class UnderAsgi(UnderWsgi):
    def exchange(self, request):
        async def exchange():
            response = await httpx.ASGITransport(get_asgi_application()).handle_async_request(request)
            return httpx.Response(
                response.status_code, headers=response.headers, content=await response.aread()
            )

        return asyncio.run(exchange())


class ThePermissionsModel(TransactionTestCase):
    def test_it_troubles_no_command(self):
        for command in (
            "dumpdata",
            "dumpdata --all",
            "makemigrations --check",
            "migrate --check",
            "check --fail-level WARNING",
        ):
            call_command(*command.split(), stdout=io.StringIO())
        call_command("remove_stale_contenttypes", interactive=False, include_stale_apps=True)
        self.assertEqual(Permission.objects.get(content_type__app_label="wsr_mq").codename, "change_queues")
