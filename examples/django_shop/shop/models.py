from django.db import models


class Order(models.Model):
    sku = models.CharField(max_length=40)
    cents = models.PositiveIntegerField()


class Payment(models.Model):
    order = models.ForeignKey(Order, models.PROTECT, related_name="payments")
    receipt = models.CharField(max_length=100)
