"""The outbox with SQLAlchemy: an order's row and its message commit together, or neither does.

python examples/outbox.py                                  on a temporary SQLite file
python examples/outbox.py postgresql://user@host/database  on PostgreSQL
"""

import contextlib
import sys
import tempfile

from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from wsr_mq import QueueManager, run_until_idle


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    sku: Mapped[str] = mapped_column(primary_key=True)


class Invoice(Base):
    __tablename__ = "invoices"
    sku: Mapped[str] = mapped_column(primary_key=True)


def main(store):
    postgres = "://" in store
    engine = create_engine(
        f"postgresql+psycopg://{store.split('://')[1]}" if postgres else f"sqlite:///{store}"
    )
    Base.metadata.create_all(engine)

    with QueueManager("shop", store) as qm:
        qm.create_queue("billing")

        def place(sku):
            with Session(engine) as session, session.begin():
                session.add(Order(sku=sku))
                qm.send("billing", sku, connection=session)
                if sku == "B2":
                    raise ValueError("out of stock")  # undoes the row and the message

        @qm.listener("billing")
        def bill(message, context):
            with Session(engine) as session, session.begin():
                session.add(Invoice(sku=message.body))
                context.acknowledge(session)  # the inbox: the row commits with the acknowledgement

        for sku in ("A1", "B2"):
            with contextlib.suppress(ValueError):
                place(sku)
        run_until_idle(qm)

        with Session(engine) as session:
            print("orders:", session.scalars(select(Order.sku)).all())
            print("invoices:", session.scalars(select(Invoice.sku)).all())
        print("still queued:", qm.depth("billing"))
    engine.dispose()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/shop.db")
