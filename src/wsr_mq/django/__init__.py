"""A Django app: a queue manager in the project's own database, as `settings.WSR_MQ` describes it."""

from wsr_mq._model.errors import needs

with needs("django"):
    from wsr_mq.django._current import manager, send, sent

__all__ = ["manager", "send", "sent"]
