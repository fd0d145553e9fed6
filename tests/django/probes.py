"""Django test cases that test_project.py copies into the example shop, and runs there."""

import asyncio
import gc
import os
import threading
import time
from unittest import mock, skipIf

import django
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.core import checks
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connection, connections, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from shop.models import Order

from wsr_mq import ConfigurationError, IllegalStateError, InvalidDestinationError, run_until_idle
from wsr_mq.aio import AsyncQueueManager
from wsr_mq.django import manager, send, sent
from wsr_mq.hcsc import Requester
from wsr_mq.testing import VirtualClock

IN_MEMORY = "IN_MEMORY" in os.environ


def bodies(queue):
    return [message.body for message in sent(queue)]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@skipIf(IN_MEMORY, "needs a file")
class Committing(TransactionTestCase):
    def setUp(self):
        with transaction.atomic():  # the first use of this test's manager
            Order.objects.create(sku="A1", cents=1)
            send("charges", "left behind", correlation_id="each test", dedup_key="each test")
        self.assertNotIn("work", manager().queues())
        self.assertEqual((manager().depth("charges"), len(manager().events("each test"))), (1, 1))
        manager().pause("charges", "receive")
        manager().create_queue("work")

    def deliver(self, handler):
        manager().listen("work", handler)
        send("work", 1)
        run_until_idle(manager(), raise_errors=True)

    def test_a_send_is_undone_with_its_atomic_block(self):
        with transaction.atomic():
            send("work", "kept")
            with self.assertRaises(KeyError), transaction.atomic():
                send("work", "undone")
                raise KeyError
        self.assertEqual([message.body for message in manager().browse("work")], ["kept"])

    def test_a_stale_connection_is_closed_before_and_after_a_delivery(self):
        seen = []

        class Bean:
            def on_message(self, message, context):
                seen.extend([connection.connection, Order.objects.count()])

        self.deliver(Bean)
        self.assertEqual([*seen, connection.connection], [None, 1, None])

    def test_an_async_handlers_connection_is_closed_too(self):
        seen = []

        async def handler(message, context):
            seen.extend([await sync_to_async(lambda: connection.connection)(), await Order.objects.acount()])

        send("work", 0)
        self.deliver(handler)
        self.assertEqual(seen, [None, 1, None, 1])

    def test_a_bad_handler_is_refused_at_once(self):
        with self.assertRaisesMessage(ConfigurationError, "(message, context)"):
            manager().listen("work", lambda message: None)


class CommittingWithoutTheFlushSignal(Committing):
    available_apps = ["shop", "wsr_mq.django"]


@skipIf(IN_MEMORY, "needs a file")
class Joining(TransactionTestCase):
    def setUp(self):
        self.qm = manager()
        for queue in ("work", "next", "replies"):
            self.qm.create_queue(queue)

    def test_the_managers_send_joins_atomic_in_a_handler_too(self):
        def handler(message, context):
            self.qm.send("next", "at once")
            with transaction.atomic():
                self.qm.send("next", "undone")
                self.assertEqual(bodies("next"), ["at once", "undone"])
                transaction.set_rollback(True)

        self.qm.listen("work", handler)
        self.qm.send("work", 1)
        run_until_idle(self.qm, raise_errors=True)
        self.assertEqual(bodies("next"), ["at once"])

    @skipIf(connection.vendor == "sqlite", "the atomic() holds the only write lock")
    def test_a_session_is_its_own_transaction(self):
        with transaction.atomic():
            with self.qm.session() as session:
                session.send("next", "kept")
            transaction.set_rollback(True)
        self.assertEqual(bodies("next"), ["kept"])

    def test_an_async_handler_may_send_through_the_manager(self):
        async def handler(message, context):
            self.qm.send("next", 1)

        self.qm.listen("work", handler)
        send("work", 1)
        run_until_idle(self.qm, raise_errors=True)
        self.assertEqual(bodies("next"), [1])

    def test_a_send_in_a_coroutine_never_leaves_the_transaction_around_it(self):
        async def call(function):
            function("next", 1)

        with transaction.atomic():
            with self.assertRaisesMessage(SynchronousOnlyOperation, "sync_to_async"):
                async_to_sync(call)(send)
            with self.assertRaisesMessage(IllegalStateError, "sync_to_async"):
                async_to_sync(call)(self.qm.send)
            with self.assertRaisesMessage(IllegalStateError, "sync_to_async"):
                asyncio.run(call(self.qm.send))
            with self.assertRaisesMessage(IllegalStateError, "sync_to_async"):
                async_to_sync(AsyncQueueManager(self.qm).send)("next", 1)
            async_to_sync(sync_to_async(send))("next", "undone")
            self.assertEqual(bodies("next"), ["undone"])
            transaction.set_rollback(True)
        async_to_sync(call)(self.qm.send)
        self.assertEqual(bodies("next"), [1])

    def test_a_transaction_that_a_handler_left_open_is_rolled_back_and_fails_it(self):
        def plain(message, context):
            if message.body == "atomic":
                transaction.atomic().__enter__()
            else:
                transaction.set_autocommit(False)
            Order.objects.create(sku=message.body, cents=1)
            if message.body == "acknowledge":
                context.acknowledge(connection)
            if message.body == "raise":
                raise KeyError("its own")
            if message.body == "commit":
                transaction.commit()
                Order.objects.count()

        async def awaited(message, context):
            await sync_to_async(plain)(message, context)

        for queue, handler in (("work", plain), ("next", awaited)):
            self.qm.listen(queue, handler)
            for how in ("return", "atomic", "acknowledge", "raise"):
                send(queue, how)
                with self.assertRaisesRegex(Exception, "its own" if how == "raise" else "left open"):
                    run_until_idle(self.qm, raise_errors=True)
                self.assertEqual(self.qm.purge(queue), 1)
            send(queue, "commit")
            run_until_idle(self.qm, raise_errors=True)
        self.assertEqual([order.sku for order in Order.objects.all()], ["commit", "commit"])

    def test_a_requesters_calls_join_atomic(self):
        requester = Requester(self.qm, "work", reply_via="replies", replies="replies")
        requester.send("pay", "earlier", client_correlation_id="used")
        with transaction.atomic():
            for call in (requester.send("pay", 1), requester.send("pay", 2, client_correlation_id="used")):
                requester.signal(call, "go")
                requester.cancel(call)
                with self.assertRaisesMessage(IllegalStateError, "has not committed"):
                    requester.reply(call)
            self.assertEqual(len(sent("work")), 7)
            transaction.set_rollback(True)
        self.assertEqual(bodies("work"), ["earlier"])
        self.assertIsNone(requester.reply("used", timeout=0))

    def test_an_orm_query_inside_enlist_names_acknowledge(self):
        self.qm.listen("work", lambda message, context: context.enlist(lambda _: Order.objects.count()))
        send("work", 1)
        with self.assertRaisesMessage(Exception, "acknowledge(connection)"):
            run_until_idle(self.qm, raise_errors=True)
        self.assertEqual(Order.objects.count(), 0)

    def test_async_deliveries_have_a_thread_and_a_connection_each(self):
        together, used = threading.Barrier(3), []

        def query():
            Order.objects.count()
            used.append(connections["default"])
            together.wait(60)

        async def handler(message, context):
            await sync_to_async(query)()

        self.qm.listen("work", handler, concurrency=3)
        for number in range(3):
            send("work", number)
        with mock.patch.dict(connection.settings_dict, CONN_MAX_AGE=600):
            self.qm.start()
            eventually(lambda: not self.qm.depth("work"))
        self.assertEqual([each.connection for each in set(used)], [None] * 3)

    def test_a_call_that_an_async_handler_gave_up_holds_up_no_other_delivery(self):
        started, gave_up, other_ran, waits = threading.Event(), threading.Event(), threading.Event(), []

        def slow_call():
            started.set()
            waits.append(other_ran.wait(30))

        async def impatient(message, context):
            call = asyncio.ensure_future(sync_to_async(slow_call)())
            await asyncio.to_thread(started.wait, 60)
            call.cancel()
            gave_up.set()

        async def other(message, context):
            other_ran.set()

        self.qm.listen("work", impatient)
        self.qm.listen("next", other)
        send("work", 1)
        self.qm.start()
        eventually(gave_up.is_set)
        send("next", 1)
        eventually(lambda: waits)
        self.assertEqual(waits, [True])

    def test_an_async_delivery_that_makes_no_query_has_no_thread(self):
        async def handler(message, context):
            await asyncio.sleep(0)

        self.qm.listen("work", handler)
        send("work", 1)
        with mock.patch("asgiref.sync.ThreadPoolExecutor", side_effect=AssertionError):
            run_until_idle(self.qm, raise_errors=True)
        self.assertEqual(sent("work"), [])

    def test_a_thread_that_ends_closes_its_connections(self):
        used = []

        def handler(message, context):
            Order.objects.count()
            used.append(connections["default"])

        self.qm.listen("work", handler)
        send("work", 1)
        gc.disable()
        self.addCleanup(gc.enable)
        with mock.patch.dict(connection.settings_dict, CONN_MAX_AGE=600):
            self.qm.start()
            eventually(lambda: not self.qm.depth("work"))
            self.qm.stop()
            eventually(lambda: used[0].connection is None)

    def test_a_delay_passes_on_the_clock_of_the_options(self):
        with override_settings(WSR_MQ={**settings.WSR_MQ, "OPTIONS": {"clock": VirtualClock()}}):
            seen = []
            manager().listen("work", lambda message, context: seen.append(message.body))
            send("work", "later", delay=3000)
            run_until_idle(manager(), advance=True)
            self.assertEqual(seen, ["later"])


class SendingOutsideAtomic(TransactionTestCase):
    def test_a_send_is_seen_until_the_flush(self):
        send("mail", 1, dedup_key="once")
        self.assertEqual(bodies("mail"), [1])

    test_and_again = test_a_send_is_seen_until_the_flush


class RollingBack(TestCase):
    def test_sent_shows_this_tests_messages(self):
        self.assertEqual(sent("mail"), [])
        first = send("mail", {"to": "a"}, dedup_key="once", delay=60)
        self.assertEqual(send("mail", "repeat", dedup_key="once"), first)
        with transaction.atomic():
            send("mail", "undone")
            transaction.set_rollback(True)
        send("mail", b"long" * 1000, priority=9)
        self.assertEqual(bodies("mail"), [{"to": "a"}, b"long" * 1000])
        self.assertEqual(sent("mail")[0].id, first)
        with self.assertRaises(InvalidDestinationError):
            sent("nowhere")

    test_and_not_another_tests = test_sent_shows_this_tests_messages

    def test_a_send_works_and_is_checked(self):
        self.assertEqual(self.client.post("/orders", {"sku": "A1", "cents": 1}).status_code, 201)
        with self.assertRaises(InvalidDestinationError):
            send("nowhere", 1)

    def test_delivery_says_what_it_needs(self):
        send("mail", 1)
        error, text = (
            (ConfigurationError, '"TEST"') if IN_MEMORY else (IllegalStateError, "TransactionTestCase")
        )
        for deliver in (run_until_idle, lambda qm: qm.receive("mail"), lambda qm: qm.start()):
            with self.assertRaisesMessage(error, text):
                deliver(manager())


class Checks(SimpleTestCase):
    def test_a_wrong_setting_is_named(self):
        good = {"NAME": "shop", "SETUP": "shop.queues.setup"}
        for setting, text in [
            (None, "WSR_MQ is missing"),
            ({**good, "SETUP": None}, '"SETUP"] is not a str'),
            ({**good, "NAME": ""}, '"NAME"'),
            ({**good, "DB": "default"}, "unknown key 'DB'"),
            ({**good, "OPTIONS": []}, "not a dict"),
            ({**good, "OPTIONS": {"store": "x"}}, "unknown key 'store'"),
            ({**good, "OPTIONS": {"lease": 0}}, "lease"),
            ({**good, "DATABASE": "other"}, "'other'"),
            ({**good, "SETUP": "shop.queues.absent"}, "cannot be imported"),
            ({**good, "SETUP": "shop.settings.SECRET_KEY"}, "function"),
        ]:
            with override_settings(WSR_MQ=setting):
                [error] = checks.run_checks()
                self.assertIn(text, error.msg)

    def test_only_djangos_tasks_make_the_setup_optional(self):
        with override_settings(WSR_MQ={"NAME": "shop"}):
            missing = [error for error in checks.run_checks() if '"SETUP"] is missing' in error.msg]
        self.assertEqual(len(missing), 0 if django.VERSION >= (6, 0) else 1)

    def test_options_that_would_fail_a_transaction_are_warned_of(self):
        options, code = ({}, "W001") if connection.vendor == "sqlite" else ({"isolation_level": 4}, "W002")
        self.assertEqual(checks.run_checks(), [])
        with mock.patch.dict(connection.settings_dict, OPTIONS=options):
            self.assertEqual([warning.id for warning in checks.run_checks()], [f"wsr_mq.{code}"])
