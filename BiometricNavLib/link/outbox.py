"""What waits to be sent on one connection."""

from collections import deque
from collections.abc import Hashable


class Outbox:
    """Messages to send in order, and the newest message of each key. The two kinds take turns."""

    def __init__(self) -> None:
        self.queued_bytes = 0
        """Of the messages to send in order."""
        self._in_order: deque[bytes] = deque()
        self._latest: dict[Hashable, bytes] = {}
        self._took_latest = False

    def __bool__(self) -> bool:
        return bool(self._in_order or self._latest)

    def append(self, data: bytes) -> None:
        self._in_order.append(data)
        self.queued_bytes += len(data)

    def replace(self, key: Hashable, data: bytes) -> bool:
        """Return whether an older message was dropped. The new one keeps its place, so that no key starves."""
        dropped = key in self._latest
        self._latest[key] = data
        return dropped

    def withdraw(self, key: Hashable) -> bool:
        return self._latest.pop(key, None) is not None

    def take(self) -> bytes:
        self._took_latest = bool(self._latest) and not (self._took_latest and self._in_order)
        if self._took_latest:
            return self._latest.pop(next(iter(self._latest)))
        self.queued_bytes -= len(self._in_order[0])
        return self._in_order.popleft()
