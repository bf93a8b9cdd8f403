"""Cut a byte stream into messages, however the network split it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, TypeVar

from BiometricNavLib.errors import LinkError

MAX_MESSAGE_BYTES = 256 * 2**20
LARGE_BYTES = 2**20
"""A message this large is never copied, since that would hold up the loop."""

MessageT = TypeVar("MessageT")


class FrameParser(ABC, Generic[MessageT]):
    """The buffering, size cap and skipping that the protocols share. One parser reads one connection."""

    def __init__(self) -> None:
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
            size, is_wanted = measured
            if size > MAX_MESSAGE_BYTES:
                raise LinkError(f"A message of {size:,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}.")
            if not is_wanted:
                self._bytes_to_skip = size
                continue
            if len(buffer) < size:
                return
            if size < LARGE_BYTES:
                frame = buffer[:size]
                del buffer[:size]
            else:
                frame, buffer = buffer, buffer[size:]
                self._buffer = buffer
                del frame[size:]
            if (message := self._decode(frame)) is not None:
                yield message

    @abstractmethod
    def _measure(self, buffer: bytearray) -> tuple[int, bool] | None:
        """The size of the first message and whether to decode it. None until its header is whole."""

    @abstractmethod
    def _decode(self, frame: bytearray) -> MessageT | None:
        """Decode one whole message. None passes over it."""
