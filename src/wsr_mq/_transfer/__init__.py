"""The sending side of the exactly-once transfer between managers."""
