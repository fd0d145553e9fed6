"""Stands in for a payment provider, which gives the same receipt for the same key."""


def charge(cents, idempotency_key):
    return f"{cents} cents for {idempotency_key}"
