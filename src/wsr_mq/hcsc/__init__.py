"""The service hub (HCSC), its adapters, and the requester that calls it."""

from wsr_mq._model.events import ChangedInstance, Instance, InstanceDetails, StepInfo
from wsr_mq.hcsc._adapters import CallAdapter, QueueAdapter
from wsr_mq.hcsc._call import Pending, Process
from wsr_mq.hcsc._errors import (
    InvalidRequestError,
    SendError,
    ServiceFault,
    ServiceUnavailableError,
    TransformError,
)
from wsr_mq.hcsc._http import HttpAdapter
from wsr_mq.hcsc._hub import Hcsc
from wsr_mq.hcsc._messages import Fault, Reply, Request
from wsr_mq.hcsc._requester import Requester
from wsr_mq.hcsc._soap import SoapAdapter
from wsr_mq.hcsc._xslt import Xslt

__all__ = [
    "CallAdapter",
    "ChangedInstance",
    "Fault",
    "Hcsc",
    "HttpAdapter",
    "Instance",
    "InstanceDetails",
    "InvalidRequestError",
    "Pending",
    "Process",
    "QueueAdapter",
    "Reply",
    "Request",
    "Requester",
    "SendError",
    "ServiceFault",
    "ServiceUnavailableError",
    "SoapAdapter",
    "StepInfo",
    "TransformError",
    "Xslt",
]
