from __future__ import annotations

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from wsr_mq._manager import run_together
from wsr_mq._model.errors import JMSException
from wsr_mq.django._current import current, manager


class Command(BaseCommand):
    help = "Runs the listeners of settings.WSR_MQ until SIGINT or SIGTERM, and lets running handlers finish."
    _owns_the_process = False  # not under call_command()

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

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            qm = manager()
            if options["verbosity"]:
                self.stderr.write(f"Running {qm.name}. Stop with Ctrl-C.", style_func=str)
            run_together([qm], options["grace"], then_exit=self._owns_the_process)
        except JMSException as error:
            raise CommandError(str(error)) from error
        finally:
            current.close()
