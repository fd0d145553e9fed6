"""Django test cases that test_project.py copies into the example shop, and runs there."""

import os
from unittest import mock, skipIf

from asgiref.sync import sync_to_async
from django.core import checks
from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from shop.models import Order

from wsr_mq import ConfigurationError, IllegalStateError, InvalidDestinationError, run_until_idle
from wsr_mq.django import manager, send

IN_MEMORY = "IN_MEMORY" in os.environ


@skipIf(IN_MEMORY, "needs a file")
class Committing(TransactionTestCase):
    def setUp(self):
        with transaction.atomic():  # the first use of this test's manager
            Order.objects.create(sku="A1", cents=1)
            send("charges", "left behind", correlation_id="each test", dedup_key="each test")
        self.assertEqual(manager().queues(), ["DMQ", "charges", "mail"])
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

    def test_a_transaction_that_a_handler_left_open_stays_open(self):
        def handler(message, context):
            transaction.set_autocommit(False)
            Order.objects.count()
            if connection.vendor == "sqlite":
                connection.connection.execute("BEGIN")
            self.driver = connection.connection

        self.deliver(handler)
        self.assertIs(connection.connection, self.driver)
        connection.close()

    def test_a_bad_handler_is_refused_at_once(self):
        with self.assertRaisesMessage(ConfigurationError, "(message, context)"):
            manager().listen("work", lambda message: None)


class CommittingWithoutTheFlushSignal(Committing):
    available_apps = ["shop", "wsr_mq.django"]


class RollingBack(TestCase):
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
            ({"NAME": "shop"}, '"SETUP"] is missing'),
            ({**good, "NAME": ""}, '"NAME"'),
            ({**good, "DB": "default"}, "unknown key 'DB'"),
            ({**good, "DATABASE": "other"}, "'other'"),
            ({**good, "SETUP": "shop.queues.absent"}, "cannot be imported"),
            ({**good, "SETUP": "shop.settings.SECRET_KEY"}, "function"),
        ]:
            with override_settings(WSR_MQ=setting):
                [error] = checks.run_checks()
                self.assertIn(text, error.msg)

    def test_options_that_would_fail_a_transaction_are_warned_of(self):
        options, code = ({}, "W001") if connection.vendor == "sqlite" else ({"isolation_level": 4}, "W002")
        self.assertEqual(checks.run_checks(), [])
        with mock.patch.dict(connection.settings_dict, OPTIONS=options):
            self.assertEqual([warning.id for warning in checks.run_checks()], [f"wsr_mq.{code}"])
