from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from shop.models import Order
from wsr_mq.django import send

OrderForm = modelform_factory(Order, fields=["sku", "cents"])


@require_POST
def place(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():  # the row and the message commit together
        order = form.save()
        send("charges", order.pk)
    return JsonResponse({"order": order.pk}, status=201)


@require_GET
def show(request, number):
    order = get_object_or_404(Order, pk=number)
    return JsonResponse({"sku": order.sku, "receipts": [payment.receipt for payment in order.payments.all()]})
