"""The PostgreSQL driver. Only this package imports psycopg."""

from wsr_mq._model.errors import needs

with needs("postgres"):
    from wsr_mq._store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
