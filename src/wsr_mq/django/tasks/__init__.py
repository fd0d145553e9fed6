"""A backend for Django's tasks API."""

import django

__all__ = ["Backend"]

if django.VERSION >= (6, 0):
    from wsr_mq.django.tasks._backend import Backend
else:
    # The module itself must load, as other task libraries import the `tasks` of every installed app.
    def __getattr__(name: str) -> object:
        if name != "Backend":
            raise AttributeError(name)
        raise ImportError(
            f"the tasks backend needs Django 6 or later, and this is {django.__version__}: "
            "upgrade Django, or use wsr_mq.django.send with a listener"
        )
