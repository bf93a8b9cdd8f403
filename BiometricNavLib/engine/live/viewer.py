"""The link to Slicer's OpenIGTLinkIF connector: images and the organ's pose out, the prescribed plane in."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from BiometricNavLib.engine.status import IMAGE_NAME, ORGAN_NAME, PLANE_NAME
from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import Handlers, Server
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import ImageMessage, Message, TransformMessage, token_check
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.signals import ScanImage

_MOST_HURRIED_PIXELS = 2**20


class Viewer:
    """The newest message wins, so a busy window costs the engine nothing. Times are on the record's axis."""

    def __init__(self, loop: Loop, token: str, offset_s: float, on_plane: Callable[[np.ndarray], None]) -> None:
        def on_message(_: Connection, message: Message, __: float) -> None:
            if isinstance(message, TransformMessage) and message.name == PLANE_NAME:
                on_plane(message.matrix)

        self.endpoint = Server(loop, Handlers(IgtlParser, on_message), admit=token_check(token))
        self._offset_s = offset_s

    def send_pose(self, organ_to_scanner: np.ndarray, valid: bool, time_s: float) -> None:
        if self.endpoint.connections:
            message = TransformMessage(ORGAN_NAME, organ_to_scanner, metadata=self._metadata(valid, time_s))
            self.endpoint.send_latest(ORGAN_NAME, encode(message))

    def send_image(self, image: ScanImage, *, corrected: bool, lost: bool, hurried: bool) -> None:
        """If `hurried`, a large volume is shown by its middle slice, since packing it would hold up the echoes."""
        if self.endpoint.connections:
            if hurried and image.pixels.size > _MOST_HURRIED_PIXELS:
                middle, ijk_to_ras = len(image.pixels) // 2, image.ijk_to_ras.copy()
                ijk_to_ras[:, 3] += middle * ijk_to_ras[:, 2]
                image = replace(image, pixels=image.pixels[middle, None], ijk_to_ras=ijk_to_ras)
            pixels = np.abs(image.pixels) if image.pixels.dtype.kind == "c" else image.pixels
            metadata = self._metadata(not lost, image.arrival_time_s) | {"frame": "organ" if corrected else "scanner"}
            metadata["source_time_s"] = repr(image.source_time_s)
            message = ImageMessage(
                IMAGE_NAME, pixels.astype(np.float32, copy=False), image.ijk_to_ras, metadata=metadata
            )
            self.endpoint.send_latest(IMAGE_NAME, encode(message))

    def _metadata(self, valid: bool, time_s: float) -> dict[str, str]:
        return {"valid": str(int(valid)), "time_s": repr(time_s + self._offset_s)}
