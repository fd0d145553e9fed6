import django
from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_POST

from shop.bodies import Charge
from shop.models import Order
from wsr_mq.django import send

HAS_TASKS = django.VERSION >= (6, 0)
if HAS_TASKS:
    from shop.tasks import print_label

OrderForm = modelform_factory(Order, fields=["sku", "cents"])


@csrf_exempt  # it uses no cookie
@require_POST
def place(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():  # the row, the message and the task commit together
        order = form.save()
        send("charges", Charge(order.pk, order.cents))
        if HAS_TASKS:
            print_label.enqueue(order.pk)
    return JsonResponse({"order": order.pk}, status=201)


@require_GET
def show(request, number):
    order = get_object_or_404(Order, pk=number)
    return JsonResponse({"sku": order.sku, "receipts": [payment.receipt for payment in order.payments.all()]})
