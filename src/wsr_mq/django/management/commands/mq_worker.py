from __future__ import annotations

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from wsr_mq._model.errors import JMSException
from wsr_mq.django._current import current, manager


class Command(BaseCommand):
    help = "Runs the listeners of settings.WSR_MQ until SIGINT or SIGTERM, and lets running handlers finish."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--grace",
            type=float,
            metavar="SECONDS",
            help="After the signal, wait at most this long. Handlers that still run then fail as timed out.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            qm = manager()
            if options["verbosity"]:
                self.stderr.write(f"Running {qm.name}. Stop with Ctrl-C.", style_func=str)
            qm.run(options["grace"])
        except JMSException as error:
            raise CommandError(str(error)) from error
        finally:
            current.close()
