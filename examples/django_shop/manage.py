"""A shop whose view saves an order and sends in one transaction, and whose worker charges it once.

python manage.py migrate
python manage.py createsuperuser
gunicorn --workers 2 shop.wsgi
python manage.py mq_worker
curl -d sku=A1 -d cents=450 localhost:8000/orders
curl localhost:8000/orders/1
pytest

The console is at http://localhost:8000/mq/. On Django 6, each order also enqueues a task.

It needs gunicorn, pytest-django, and the extras console, cron, django and typed.
It uses SQLite, or PostgreSQL if PGDATABASE is set (with PGHOST, PGPORT, PGUSER and PGPASSWORD).
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
