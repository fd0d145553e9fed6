"""Run by `manage.py test jobs.checks`, on each database."""

import contextlib
import os
import random
import socket
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.checks import run_checks
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connection, transaction
from django.tasks import default_task_backend, signals, task_backends
from django.tasks.exceptions import InvalidTask, TaskException, TaskResultDoesNotExist, TaskResultMismatch
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from django.utils import timezone

from jobs import tasks
from jobs.tasks import Declined, awaited, echo, fails_until, hangs_at_first
from jobs.urls import beside_the_views
from wsr_mq import ConfigurationError, IllegalStateError, MessageFormatError, diagnose, run_until_idle
from wsr_mq.django import manager, sent
from wsr_mq.django.tasks import Backend


def run(result):
    run_until_idle(manager())
    result.refresh()
    return result


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for(result, status):
    eventually(lambda: result.refresh() or result.status == status)


def classes(result):
    return [error.exception_class for error in result.errors]


class Results(TransactionTestCase):
    def setUp(self):
        tasks.seen.clear()

    def test_a_success(self):
        result = echo.using(priority=7, queue_name="mail").enqueue((1, b"two"), key={3: None})
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert echo.get_result(result.id).status == "READY"
        assert len(result.id) < 64  # Django promises that
        run(result)
        stored = default_task_backend.get_result(result.id)
        assert stored.return_value == [[[1, "two"]], {"key": {"3": None}}] == [stored.args, stored.kwargs]
        assert stored.task == result.task == echo.using(priority=7, queue_name="mail")
        assert stored.enqueued_at <= stored.started_at == stored.last_attempted_at <= stored.finished_at
        assert (stored.errors, stored.worker_ids) == ([], [f"{socket.gethostname()}:{os.getpid()}"])
        assert diagnose(result.id, manager()).state == "completed"

    def test_an_enqueue_in_a_coroutine_names_aenqueue(self):
        async def enqueue():
            echo.enqueue()

        with self.assertRaisesMessage(SynchronousOnlyOperation, "aenqueue"), transaction.atomic():
            async_to_sync(enqueue)()
        assert sent("default") == []

    def test_a_transaction_left_open_fails_the_task(self):
        assert classes(run(tasks.never_commits.enqueue(True))) == [Declined]
        result = run(tasks.never_commits.enqueue(False))
        assert (result.status, classes(result), tasks.seen) == ("FAILED", [IllegalStateError], [])

    def test_raise_errors_raises_a_tasks_error(self):
        result = fails_until.enqueue(9)
        with self.assertRaises(Declined):
            run_until_idle(manager(), raise_errors=True)
        result.refresh()
        assert result.status == "FAILED"

    def test_the_time_limit_cancels_an_async_task(self):
        manager().alter_queue("limited.default", max_deliveries=1)
        result = tasks.waits_for_ever.enqueue()
        manager().start()
        wait_for(result, "FAILED")
        eventually(lambda: tasks.seen == ["cancelled"])
        assert classes(result) == [TimeoutError]

    def test_a_refusal_speaks_of_what_was_given(self):
        with self.assertRaisesMessage(MessageFormatError, "give a finite number"):
            echo.enqueue(float("nan"))
        with self.assertRaisesMessage(ConfigurationError, "run_after is 9999"):
            echo.using(run_after=timezone.now().replace(year=9999, day=1)).enqueue()

    def test_long_arguments_and_results(self):
        text = "\0é\ud800" * 100_000
        result = echo.enqueue(text)
        assert echo.get_result(result.id).args == [text]
        assert run(result).return_value == [[text], {}]

    async def test_the_async_calls(self):
        result = await echo.aenqueue(1)
        await result.arefresh()
        assert (await echo.aget_result(result.id)).args == [1]

    def test_an_async_task_sees_itself_running(self):
        assert run(awaited.enqueue(5)).return_value == [5, 1, "RUNNING", 1]

    def test_every_priority_is_in_order(self):
        priorities = list(range(-100, 101))
        random.Random(1).shuffle(priorities)
        with transaction.atomic():
            for priority in priorities:
                echo.using(priority=priority).enqueue(priority)
        expected = sorted(priorities, reverse=True)
        assert [message.body["priority"] for message in manager().browse("default")] == expected
        run_until_idle(manager())
        assert [priority for (priority,) in tasks.seen] == expected

    def test_a_priority_out_of_range(self):
        for priority in (-101, 101, 0.5):
            self.assertRaises(InvalidTask, echo.using, priority=priority)

    def test_a_redrive_keeps_the_priority_unless_it_gives_one(self):
        for given, place in [(None, 0), (0, 1)]:
            result = run(fails_until.using(priority=100).enqueue(2))
            echo.enqueue()
            manager().redrive(priority=given)
            assert [message.id for message in manager().browse("default")].index(result.id) == place

    def test_run_after(self):
        later = timezone.now() + timedelta(hours=1)
        result = run(echo.using(run_after=later).enqueue())
        assert (result.status, echo.get_result(result.id).task.run_after) == ("READY", later)
        assert run(echo.using(run_after=later - timedelta(hours=2)).enqueue()).status == "SUCCESSFUL"

    @override_settings(USE_TZ=False)
    def test_without_time_zones(self):
        earlier = datetime.now() - timedelta(minutes=1)
        result = run(echo.using(run_after=earlier).enqueue())
        assert earlier == echo.get_result(result.id).task.run_after < result.finished_at <= datetime.now()

    def test_an_enqueue_joins_atomic(self):
        with contextlib.suppress(Declined), transaction.atomic():
            result = echo.enqueue()
            result.refresh()
            raise Declined
        self.assertRaises(TaskResultDoesNotExist, run, result)
        assert tasks.seen == []

    def test_a_failure_is_dead_at_once_and_can_be_redriven(self):
        secret = os.urandom(8).hex()
        result = run(fails_until.enqueue(2, secret))
        assert (result.status, result.attempts, classes(result)) == ("FAILED", 1, [Declined])
        assert "in fails_until" in result.errors[0].traceback
        assert result.started_at <= result.finished_at
        first_start = result.started_at
        assert manager().redrive(error_type="Declined") == 1
        result.refresh()
        assert (result.status, result.finished_at) == ("READY", None)
        assert (run(result).return_value, classes(result)) == (2, [Declined])
        assert first_start == result.started_at < result.last_attempted_at
        log = Path("all.log").read_text()
        assert "Declined: not yet" in log and secret not in log

    def test_a_retry_queue_retries(self):
        retried = fails_until.using(queue_name="retried")
        assert run(retried.enqueue(3)).return_value == 3
        result = run(retried.enqueue(4))
        assert (result.status, result.attempts, classes(result)) == ("FAILED", 3, [Declined] * 3)

    def test_the_number_of_deliveries_does_not_decide_whether_to_retry(self):
        for queue, limit, attempts in [("retried", 10, 10), ("mail", 3, 1), ("mail", None, 1)]:
            manager().alter_queue(queue, max_deliveries=limit, backoff=0)
            result = run(fails_until.using(queue_name=queue).enqueue(11))
            assert (result.status, result.attempts) == ("FAILED", attempts)

    def test_attempts_are_counted_past_what_history_keeps(self):
        manager().alter_queue("retried", max_deliveries=None)
        result = run(fails_until.using(queue_name="retried").enqueue(45))
        assert (result.return_value, len(result.errors)) == (45, 40)

    def test_odd_failures(self):
        assert classes(run(tasks.unstorable.enqueue())) == [TypeError]
        assert classes(run(tasks.exits.enqueue())) == [SystemExit]
        self.assertRaises(TypeError, echo.enqueue, object())

    def test_a_result_that_is_too_large_fails_the_task_and_does_not_repeat_it(self):
        result = run(tasks.too_large.enqueue())
        assert (result.status, result.attempts, classes(result)) == ("FAILED", 1, [MessageFormatError])

    def test_overridden_options_count_for_an_open_manager(self):
        manager().alter_queue("default", backoff=0)
        retrying = {"BACKEND": settings.BACKEND, "OPTIONS": {"retry_queues": ["default"]}}
        with override_settings(TASKS={"default": retrying}):
            assert run(fails_until.enqueue(2)).status == "SUCCESSFUL"
        assert run(fails_until.enqueue(2)).status == "FAILED"

    def test_a_task_that_cannot_die_has_failed_too(self):
        manager().alter_queue("default", dead_queue=None)
        result = run(fails_until.enqueue(2))
        assert (result.status, classes(result)) == ("FAILED", [Declined])

    def test_an_expiry(self):
        manager().alter_queue("default", ttl=0.001)
        result = echo.enqueue()
        wait_for(result, "FAILED")
        assert classes(result) == [TimeoutError]
        assert (run(result).status, result.attempts, classes(result)) == ("FAILED", 0, [TimeoutError])
        assert manager().depth("DMQ") == 1

    def test_results_that_do_not_exist(self):
        purged, other = echo.enqueue(), echo.using(backend="any").enqueue()
        manager().purge("default")
        for id in (purged.id, other.id, manager().send("mail", "text"), "", "\0", "x" * 10**5, 5, None):
            self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, id)
        self.assertRaises(TaskResultMismatch, awaited.get_result, echo.enqueue().id)

    def test_queues_and_aliases(self):
        self.assertRaises(InvalidTask, echo.using, queue_name="other")
        result = run(echo.using(backend="any", queue_name="other").enqueue())
        stored = task_backends["any"].get_result(result.id)
        assert (stored.status, stored.backend, stored.task.queue_name) == ("SUCCESSFUL", "any", "other")

    def test_only_a_declared_task_runs(self):
        echo.enqueue()
        call = manager().receive("default").body
        for name in ("this.s", "jobs.tasks.not_a_task", "os.getpid", ""):
            manager().send("default", {**call, "task": name})
        manager().send("default", {"task": call["task"]})
        run_until_idle(manager())
        assert manager().stats("DMQ").by_error_type == {"InvalidTask": 5}
        assert "this" not in sys.modules and tasks.seen == []

    def test_signals(self):
        heard = []

        def hear(signal, sender, task_result, **_):
            heard.append((signal, sender, task_result.status))
            if task_result.status == "SUCCESSFUL":
                heard.append(fails_until.get_result(task_result.id).return_value)
                raise RuntimeError("which does not fail the task")

        every = (signals.task_enqueued, signals.task_started, signals.task_finished)
        for signal in every:
            signal.connect(hear)
            self.addCleanup(signal.disconnect, hear)
        for attempt, end, more in [(1, "SUCCESSFUL", [1]), (2, "FAILED", [])]:
            heard.clear()
            assert run(fails_until.enqueue(attempt)).status == end
            assert heard == [*zip(every, [Backend] * 3, ["READY", "RUNNING", end], strict=True), *more]


class InATestCase(TestCase):
    def test_an_enqueue_is_ready(self):
        assert echo.get_result(echo.enqueue(1).id).status == "READY"
        assert [message.body["args"] for message in sent("default")] == [[1]]

    def test_an_unknown_id(self):
        self.assertRaises(TaskResultDoesNotExist, echo.get_result, "unknown")


@override_settings(TASKS={"default": {"BACKEND": settings.BACKEND, "QUEUES": ["new"]}})
class WithOtherSettings(TestCase):
    def test_the_queues_follow(self):
        assert echo.get_result(echo.using(queue_name="new").enqueue().id).task.queue_name == "new"


class SystemChecks(SimpleTestCase):
    def test_wrong_settings(self):
        assert run_checks() == []
        options = [{"workers": 2}, {"concurrency": 0}, {"keep_results": "long"}, {"time_limit": -1}]
        options += [{"retry_queues": names} for names in (True, "default", ["absent"], [[]])]
        for wrong in [{"QUEUES": "mail"}, {"QUEUES": [""]}, *({"OPTIONS": each} for each in options)]:
            with override_settings(TASKS={"default": {"BACKEND": settings.BACKEND, **wrong}}):
                assert [message.id for message in run_checks()] == ["wsr_mq.E002"], wrong


class Workers(TransactionTestCase):
    def start_worker(self, *options):
        Path("worker_settings.py").write_text(
            "from jobs.settings import *\n"
            f"DATABASES['default']['NAME'] = {str(connection.settings_dict['NAME'])!r}\n"
        )
        command = ["manage.py", "mq_worker", "--skip-checks", "--settings", "worker_settings"]
        worker = subprocess.Popen([sys.executable, *command, *options])
        self.addCleanup(worker.wait)
        self.addCleanup(worker.kill)
        return worker

    def test_a_worker_finds_the_tasks_itself(self):
        borrowed = tasks.borrowed.using(backend="default")
        results = [beside_the_views.enqueue(), borrowed.enqueue(), awaited.enqueue(1)]
        self.start_worker()
        for result in results:
            wait_for(result, "SUCCESSFUL")
        assert [result.return_value for result in results] == ["found", "ran", [1, 1, "RUNNING", 1]]

    def test_a_timeout(self):
        result = hangs_at_first.using(backend="limited").enqueue()
        other = echo.enqueue()
        self.start_worker("--queues", "limited.default")
        wait_for(result, "FAILED")
        assert (result.attempts, classes(result)) == (1, [TimeoutError])
        assert echo.get_result(other.id).status == "READY"

    def test_a_killed_worker(self):
        Path("hanging").unlink(missing_ok=True)
        result = hangs_at_first.enqueue()
        first = self.start_worker()
        eventually(Path("hanging").exists)
        result.refresh()
        assert (result.status, result.worker_ids) == ("RUNNING", [f"{socket.gethostname()}:{first.pid}"])
        first.kill()
        wait_for(result, "READY")
        assert result.attempts == 1
        self.start_worker()
        wait_for(result, "SUCCESSFUL")
        assert (result.return_value, classes(result)) == (2, [TaskException])

    def test_an_old_result_is_deleted(self):
        def stored():
            with connection.cursor() as cursor:
                cursor.execute("SELECT COUNT(*) FROM wsr_mq_keys WHERE value LIKE %s", ["%jobs.tasks.echo%"])
                return cursor.fetchone()[0]

        run(echo.enqueue())
        brief = echo.using(backend="brief").enqueue()
        run_until_idle(manager())
        self.start_worker()
        eventually(lambda: stored() == 1)
        self.assertRaises(TaskResultDoesNotExist, brief.refresh)
