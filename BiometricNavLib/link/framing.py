"""Cut a byte stream into messages, however the network split it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, TypeVar

from BiometricNavLib.errors import LinkError

MAX_MESSAGE_BYTES = 256 * 2**20

MessageT = TypeVar("MessageT")


class UnusedMessageError(LinkError):
    """A sound message that holds nothing we can use. A parser counts it and reads on."""


class FrameParser(ABC, Generic[MessageT]):
    """The buffering, size cap and skipping that the protocols share. One parser reads one connection."""

    def __init__(self, max_message_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.skipped = 0
        self.last_skipped = ""
        """What the latest skipped message was."""
        self._max_message_bytes = max_message_bytes
        self._buffer = bytearray()
        self._bytes_to_skip = 0

    @property
    def mid_message(self) -> bool:
        """Whether a stream that ended here would be cut off."""
        return bool(self._buffer or self._bytes_to_skip)

    def feed(self, data: bytes) -> Iterator[MessageT]:
        """Take more bytes, and iterate over the messages that they complete.

        A corrupt message raises LinkError, after the sound ones before it. Nothing can be read beyond it.
        """
        self._buffer += data
        return self._messages()

    def _messages(self) -> Iterator[MessageT]:
        buffer = self._buffer
        while buffer:
            if self._bytes_to_skip:
                count = min(self._bytes_to_skip, len(buffer))
                del buffer[:count]
                self._bytes_to_skip -= count
                continue
            measured = self._measure(buffer)
            if measured is None:
                return
            size, unused = measured
            if size > self._max_message_bytes:
                raise LinkError(f"A message of {size:,} bytes is over the limit of {self._max_message_bytes:,}.")
            if unused:
                self._skip(size, unused)
                continue
            if len(buffer) < size:
                return
            try:
                message = self._decode(buffer[:size])
            except UnusedMessageError as error:
                self._skip(size, str(error))
                continue
            del buffer[:size]
            yield message

    def _skip(self, size: int, what: str) -> None:
        self._bytes_to_skip = size
        self.skipped += 1
        self.last_skipped = what

    @abstractmethod
    def _measure(self, buffer: bytearray) -> tuple[int, str] | None:
        """The size of the first message and, if it is to be skipped, what it is. None until its header is whole."""

    @abstractmethod
    def _decode(self, frame: bytearray) -> MessageT:
        """Decode one whole message."""
