"""The one place where errors become status codes, and where calls are logged and timed."""

import errno
import logging
import time
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from bulkhead import errors

log = logging.getLogger(__name__)

CallObserver = Callable[[str, str, float], None]  # method, code, seconds

_CODES: dict[type[BaseException], StatusCode] = {
    errors.InvalidRequest: StatusCode.INVALID_ARGUMENT,
    errors.OutOfRange: StatusCode.OUT_OF_RANGE,
    errors.NoRoom: StatusCode.RESOURCE_EXHAUSTED,
    errors.Conflict: StatusCode.ALREADY_EXISTS,
    errors.NotPossible: StatusCode.FAILED_PRECONDITION,
    errors.InProgress: StatusCode.ABORTED,
    errors.StaleToken: StatusCode.ABORTED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    errors.NotFound: StatusCode.NOT_FOUND,
}
_DOCTOR = "run `bulkhead doctor` on this node"
_LONGEST_MESSAGE = 1000  # clients drop a status whose headers are too large


def status_of(error: Exception) -> tuple[StatusCode, str]:
    if known := next((kind for kind in type(error).__mro__ if kind in _CODES), None):
        code, message = _CODES[known], str(error)
    elif not isinstance(error, OSError):
        code, message = StatusCode.INTERNAL, f"{type(error).__name__} in the driver; report this with the driver's log"
    elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        code, message = StatusCode.RESOURCE_EXHAUSTED, f"the node's disk cannot hold it ({error}); {_DOCTOR}"
    elif error.errno in (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.ENODEV):
        code, message = StatusCode.FAILED_PRECONDITION, f"the node lacks the right or the support ({error}); {_DOCTOR}"
    else:
        code, message = StatusCode.UNAVAILABLE, f"{error}; if this lasts, {_DOCTOR}"
    return code, one_line(message, _LONGEST_MESSAGE)


class Reporting(grpc.ServerInterceptor):
    def __init__(self, observe: CallObserver) -> None:
        self._observe = observe
        self._handlers: dict[str, Any] = {}

    def intercept_service(self, continuation: Any, handler_call_details: grpc.HandlerCallDetails) -> Any:
        handler = continuation(handler_call_details)
        if handler is None:
            return None
        path = handler_call_details.method
        if path not in self._handlers:
            self._handlers[path] = self._reporting(handler, path.rpartition("/")[2])
        return self._handlers[path]

    def _reporting(self, handler: Any, method: str) -> Any:
        def serve(data: bytes, context: grpc.ServicerContext) -> Any:
            started, request = time.perf_counter(), None
            try:
                request = _decode(handler.request_deserializer, data)  # gRPC would log a traceback
                reply = handler.unary_unary(request, context)
            except Exception as error:
                code, message = status_of(error)
                bug = error if code is StatusCode.INTERNAL else None
                self._report(method, request, code, started, f": {message}", bug)
                context.abort(code, message)
            details = context.details()  # type: ignore[attr-defined]  # a handler can add to its log line so
            self._report(method, request, StatusCode.OK, started, f" {details.decode()}" if details else "", None)
            return reply

        return grpc.unary_unary_rpc_method_handler(serve, None, handler.response_serializer)

    def _report(
        self, method: str, request: Any, code: StatusCode, started: float, details: str, bug: Exception | None
    ) -> None:
        seconds = time.perf_counter() - started
        self._observe(method, code.name, seconds)
        level = logging.INFO if code is StatusCode.OK else logging.WARNING
        log.log(level, "%s %s %.1fms%s%s", method, code.name, seconds * 1000, _subject(request), details, exc_info=bug)


def _decode(deserializer: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        return deserializer(data)
    except DecodeError:
        raise errors.InvalidRequest("the request is not a well-formed message of this call; mend the client") from None


def _subject(request: Any) -> str:
    """Only these fields are logged. The rest of a volume's context can hold tokens."""
    subject = ""
    if volume := getattr(request, "volume_id", "") or getattr(request, "name", ""):
        subject += f" volume={one_line(volume, 128)}"
    context = getattr(request, "volume_context", {})
    if pod := context.get("csi.storage.k8s.io/pod.name"):
        subject += f" pod={one_line(context.get('csi.storage.k8s.io/pod.namespace', '') + '/' + pod, 317)}"
    return subject


def one_line(text: str, longest: int) -> str:
    return text[:longest].encode("unicode_escape").decode().replace("\\\\", "\\")[:longest]
