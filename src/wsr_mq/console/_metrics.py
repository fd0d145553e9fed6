"""The gauges of every manager's queues, in Prometheus's text format.

They are read from the stores at each scrape, so any of the console's processes gives the same answer.
"""

from __future__ import annotations

from collections.abc import Mapping

from flask import Blueprint, Response

from wsr_mq._model.gauges import GAUGES, readings
from wsr_mq.console._sites import current

pages = Blueprint("metrics", __name__)

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[Mapping[str, str], float]  # the labels and the value


@pages.get("/metrics")
def metrics() -> Response:
    up: list[Sample] = []
    samples: dict[str, list[Sample]] = {name: [] for name in GAUGES}
    names: set[str] = set()
    for answer in current().ask_all(lambda look: look.vitals(quick=True)):
        manager = {"wsr_mq_manager": answer.site.name}
        if answer.site.name in names:  # Prometheus would drop a second series with the same labels
            manager["wsr_mq_store"] = str(answer.site.number)
        names.add(answer.site.name)
        up.append((manager, 0 if answer.value is None else 1))
        for vitals in answer.value or ():
            queue = {"messaging_destination_name": vitals.stats.queue, "wsr_mq_queue_kind": vitals.stats.kind}
            for name, value in readings(vitals).items():
                samples[name].append((manager | queue, value))
    text = _gauge("wsr_mq_store_up", "1 if the manager's store answered, and otherwise 0", up)
    for name, (unit, description) in GAUGES.items():
        text += _gauge(f"wsr_mq_queue_{name}{'_seconds' if unit == 's' else ''}", description, samples[name])
    return Response(text.encode(errors="replace"), content_type=_CONTENT_TYPE)


def _gauge(name: str, description: str, samples: list[Sample]) -> str:
    lines = [f"# HELP {name} {description}\n", f"# TYPE {name} gauge\n"]
    for labels, value in samples:
        pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
        lines.append(f"{name}{{{pairs}}} {value}\n")
    return "".join(lines)
