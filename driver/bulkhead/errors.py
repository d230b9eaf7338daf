"""Every way a request can be refused. Each message is one line that names the cause and the fix."""


class BulkheadError(Exception):
    """A failure whose message is fit for `kubectl describe pod` or a terminal."""


class InvalidRequest(BulkheadError):
    """A field or attribute is missing or malformed."""


class UnsupportedOption(InvalidRequest):
    """A mount option is well formed but not allowed."""


class OutOfRange(BulkheadError):
    """The size is well formed but not on offer."""


class NoRoom(BulkheadError):
    """The budget or the disk cannot hold the volume now."""


class Conflict(BulkheadError):
    """The volume exists with other parameters."""


class NotPossible(BulkheadError):
    """The node, or the volume's present use, rules the request out."""


class InProgress(BulkheadError):
    """Another call on the same volume is running."""


class StaleToken(BulkheadError):
    """A listing cannot go on from the token given."""


class Unavailable(BulkheadError):
    """A fault that is worth retrying."""


class NotFound(BulkheadError):
    """No such volume, or not at that path."""


class StillInUse(Unavailable):
    """The volume is unmounted, but something else on the node keeps its file system alive."""
