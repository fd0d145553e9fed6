from __future__ import annotations

import threading
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils import autoreload
from django.utils.module_loading import import_string

from wsr_mq._manager import QueueManager, run_together
from wsr_mq._model.errors import JMSException
from wsr_mq.django._current import current, manager
from wsr_mq.django._settings import read_settings


class Command(BaseCommand):
    help = "Runs the listeners of settings.WSR_MQ until SIGINT or SIGTERM, and lets running handlers finish."
    _owns_the_process = False  # not under call_command()
    _running: QueueManager | None = None

    def run_from_argv(self, argv: list[str]) -> None:
        self._owns_the_process = True
        super().run_from_argv(argv)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--grace",
            type=float,
            metavar="SECONDS",
            help="After the signal, wait at most this long. Messages still being handled go back uncounted.",
        )
        parser.add_argument(
            "--queues",
            metavar="A,B",
            help="Run only these queues' listeners. Schedules and transfers run all the same.",
        )
        parser.add_argument("--reload", action="store_true", help="Restart when the code changes.")

    def execute(self, *args: Any, **options: Any) -> Any:
        """Django's reloader takes the main thread, and ends the process when a file changes.

        The system checks run under it too, so that a mistake in a file waits for the next change.
        """
        execute = super().execute
        if not options["reload"]:
            return execute(*args, **options)
        threads: list[threading.Thread] = []

        def work() -> None:
            threads.append(threading.current_thread())
            setup = read_settings().setup
            if setup:
                import_string(setup)  # the reloader watches the file that raises, and a check would hide it
            execute(*args, **options)

        try:
            autoreload.run_with_reloader(work)
        finally:
            for thread in threads:
                while thread.is_alive():  # again and again, as the manager may not have started yet
                    if self._running:
                        self._running.stop(timeout=0)
                    thread.join(0.05)
        return None

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            self._running = qm = manager()
            if options["queues"] is not None:
                queues = [name.strip() for name in options["queues"].split(",")]
                current.get(read_settings()).listen_only_to(queues)
            if options["verbosity"]:
                self.stderr.write(f"Running {qm.name}. Stop with Ctrl-C.", style_func=str)
            # A forced exit has the status 0, which would end the reloader.
            run_together([qm], options["grace"], then_exit=self._owns_the_process and not options["reload"])
        except JMSException as error:
            raise CommandError(str(error)) from error
        finally:
            current.close()
