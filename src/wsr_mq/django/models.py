"""Django ties each permission to a model, so the console's has one. It has no table, and no migration."""

from __future__ import annotations

from django.db import models

CHANGE_QUEUES = "wsr_mq.change_queues"


class _NoRows(models.Manager["Console"]):
    """`dumpdata` reads every model, even one that Django does not manage."""

    def get_queryset(self) -> models.QuerySet[Console]:
        return super().get_queryset().none()


class Console(models.Model):
    id: models.AutoField[int, int] = models.AutoField(primary_key=True)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ()
        permissions = [("change_queues", "Can change queues, messages and instances")]
