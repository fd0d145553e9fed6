"""Django's tasks API, which came with Django 6. `mq_worker` runs these beside the listeners."""

from django.tasks import task

from shop.models import Order


@task
def print_label(number):
    return f"Order {number}: {Order.objects.get(pk=number).sku}"
