"""The few methods of OpenIGTLinkIF's connector node that the logic uses, for where that extension is absent."""

from typing import Any

import slicer

from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import Client, Handlers
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import ImageMessage, Message, StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop

CONNECTED = 2
_MOST_POLLS = 200


class Connector:
    """Like the real one, it fills the registered node of a message's name, and only with the newest message."""

    def __init__(self) -> None:
        self._loop: Loop | None = None
        self._client: Client | None = None
        self._address = "", 0
        self._incoming: dict[str, Any] = {}
        self._outgoing: list[tuple[Any, int]] = []
        self._newest: dict[str, Message] = {}
        self._n_heard = 0

    def SetTypeClient(self, host: str, port: int) -> None:
        self._address = host, port

    def RegisterIncomingMRMLNode(self, node: Any) -> None:
        self._incoming[node.GetName()] = node

    def RegisterOutgoingMRMLNode(self, node: Any) -> None:
        is_text = node.IsA("vtkMRMLTextNode")
        event = (
            slicer.vtkMRMLTextNode.TextModifiedEvent if is_text else slicer.vtkMRMLTransformNode.TransformModifiedEvent
        )
        self._outgoing.append((node, node.AddObserver(event, lambda *_: self.PushNode(node))))

    def Start(self) -> None:
        self._loop = Loop()
        self._client = Client(self._loop, Handlers(IgtlParser, self._on_message, self._on_connect), *self._address)

    def Stop(self) -> None:
        for node, observer in self._outgoing:
            node.RemoveObserver(observer)
        if self._loop:
            self._loop.close()
        self._loop, self._client, self._outgoing = None, None, []

    def GetState(self) -> int:
        return 0 if self._client is None else CONNECTED if self._client.connections else 1

    def PushNode(self, node: Any) -> None:
        if self._client and node.IsA("vtkMRMLTextNode"):
            self._client.send(encode(StringMessage(node.GetName(), node.GetText())))
        elif self._client:
            self._client.send(encode(TransformMessage(node.GetName(), slicer.util.arrayFromTransformMatrix(node))))

    def PeriodicProcess(self) -> None:
        for _ in range(_MOST_POLLS if self._loop else 0):
            heard = self._n_heard
            self._loop.poll(0)  # type: ignore[union-attr]
            if heard == self._n_heard:
                break
        newest, self._newest = self._newest, {}
        for name, message in newest.items():
            if node := self._incoming.get(name):
                _fill(node, message)

    def _on_connect(self, _: Connection) -> None:
        for node, _observer in self._outgoing:
            if node.GetAttribute("OpenIGTLinkIF.pushOnConnect") == "true":
                self.PushNode(node)

    def _on_message(self, _: Connection, message: Message, __: float) -> None:
        self._newest[message.name] = message
        self._n_heard += 1


def _fill(node: Any, message: Message) -> None:
    was_modifying = node.StartModify()
    if isinstance(message, TransformMessage):
        slicer.util.updateTransformMatrixFromArray(node, message.matrix)
    elif isinstance(message, ImageMessage):
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(message.ijk_to_ras))
        slicer.util.updateVolumeFromArray(node, message.pixels)
    for key, value in message.metadata.items():
        node.SetAttribute(f"OpenIGTLink.{key}", value)
    node.EndModify(was_modifying)
