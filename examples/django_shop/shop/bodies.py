from dataclasses import dataclass


@dataclass
class Charge:
    order: int
    cents: int
