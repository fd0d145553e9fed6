"""Receiving: sessions, listeners, and the dispatcher that claims and settles for them."""
