import os

SECRET_KEY = "for tests"
INSTALLED_APPS = ["wsr_mq.django", "jobs"]
ROOT_URLCONF = "jobs.urls"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "db.sqlite3",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
        "TEST": {"NAME": ":memory:" if "IN_MEMORY" in os.environ else "test.sqlite3"},
    }
}
if "PGDATABASE" in os.environ:
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}}

WSR_MQ = {"NAME": "jobs", "SETUP": "jobs.queues.setup", "OPTIONS": {"lease": 10}}
BACKEND = "wsr_mq.django.tasks.Backend"
TASKS = {
    "default": {
        "BACKEND": BACKEND,
        "QUEUES": ["default", "mail", "retried"],
        "OPTIONS": {"retry_queues": ["retried"]},
    },
    "brief": {"BACKEND": BACKEND, "OPTIONS": {"keep_results": 0.001}},
    "limited": {"BACKEND": BACKEND, "OPTIONS": {"time_limit": 1}},
    "any": {"BACKEND": BACKEND, "QUEUES": []},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
if "ONLY_TASKS" in os.environ:
    del WSR_MQ
    TASKS["default"] = {"BACKEND": BACKEND}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"file": {"class": "logging.FileHandler", "filename": "all.log"}},
    "root": {"handlers": ["file"], "level": "DEBUG"},
}
