def setup(qm):
    qm.create_queue("retried", max_deliveries=3, backoff=0)
    qm.create_queue("limited.default", max_deliveries=1)
