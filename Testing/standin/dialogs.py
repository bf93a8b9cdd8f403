"""Modal dialogs: each is recorded, and a question takes the next answer that the test gave."""

from collections import deque
from dataclasses import dataclass

from PyQt5.QtWidgets import QMessageBox

from Testing.standin import failures

_KINDS = {QMessageBox.Critical: "error", QMessageBox.Warning: "warning", QMessageBox.Question: "question"}
_AGREE = (QMessageBox.Ok, QMessageBox.Yes, QMessageBox.Retry)
_DECLINE = (QMessageBox.Cancel, QMessageBox.No, QMessageBox.Close)

shown = []
answers = deque()


@dataclass(frozen=True)
class Dialog:
    kind: str
    """error, warning, question, information or path."""
    title: str
    text: str = ""
    details: str = ""


def message_box(text, parent=None, **options):
    """Takes the place of slicer.util.messageBox, which all of slicer.util's displays call."""
    kind = _KINDS.get(options.get("icon"), "information")
    shown.append(Dialog(kind, options.get("windowTitle") or "", str(text), options.get("detailedText", "")))
    offered = [button for button in _AGREE + _DECLINE if options.get("standardButtons", QMessageBox.Ok) & button]
    return offered[0] if len(offered) == 1 or _answer() else offered[-1]


def choose_path(parent=None, caption="", *_):
    """PythonQt's file dialogs return the path alone, and "" when cancelled."""
    shown.append(Dialog("path", caption))
    return str(_answer() or "")


def _answer():
    if answers:
        return answers.popleft()
    failures.pending.append(AssertionError(f"The test gave no answer for {shown[-1]}"))
    return None
