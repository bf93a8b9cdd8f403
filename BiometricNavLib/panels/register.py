"""The Register step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt

from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.logic.steps import CINE
from BiometricNavLib.panels.form import StepForm
from BiometricNavLib.registration.methods import METHODS

_PARTS = ("planning", "region", "targets")


class RegisterForm(StepForm):
    step = "register"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        ui, registration = self.ui, logic.registration
        self._registration = registration
        for part in _PARTS:
            self._bind_part(part)
        self.offer(ui.segmentBox, lambda: ["", *self._segments()], lambda: registration.settings.segment or "")
        self.value(
            ui.segmentBox,
            lambda: registration.settings.segment or "",
            lambda name: registration.change_settings(segment=name or None),
        )
        for widget in (ui.segmentCaption, ui.segmentBox):
            self.show_if(widget, lambda: len(self._segments()) > 1)
        self.button(
            ui.readPlanningButton, "registration.read_planning", partial(self._read, registration.read_planning)
        )
        self.button(ui.acquirePlanningButton, "registration.acquire_planning")

        ui.methodBox.addItems(list(METHODS))
        self.value(
            ui.methodBox, lambda: registration.settings.method, lambda name: registration.change_settings(method=name)
        )
        self.button(
            ui.registerButton,
            "registration.register",
            lambda: registration.register(self._images()),
            lambda: "" if self._images() else "Choose new images first.",
        )
        self.show_if(ui.image2Selector, self._images)
        self.show_if(ui.image3Selector, lambda: self._images()[1:] or ui.image3Selector.currentNode())
        self.button(ui.dicomButton, "registration.register", partial(self._read, registration.register))
        self.button(ui.liveButton, "registration.register_live")
        self.button(ui.heldButton, "registration.register_held")
        self.show_if(ui.heldButton, lambda: logic.settings.procedure == CINE)
        self.show_if(ui.breathLabel, lambda: logic.status.has_table)

        self.show_text(ui.verdictLabel, lambda: "".join(self._summary()[:1]))
        self.show(ui.verdictLabel, styleSheet=self._verdict_style)
        self.show_text(ui.resultLabel, lambda: "\n".join(self._summary()[1:]))
        self.show_text(ui.hintLabel, self._hint)
        self.button(ui.approveButton, "registration.approve")
        self.button(ui.retryButton, "registration.retry")
        self.button(ui.handButton, "registration.correct_by_hand")
        self.button(ui.rejectButton, "registration.reject")
        for button in (ui.approveButton, ui.retryButton, ui.handButton, ui.rejectButton):
            self.show_if(button, lambda: registration.attempt)
        self.button(ui.retrainButton, "train", self._retrain)
        self.show_if(ui.retrainButton, lambda: registration.retraining)

    def _bind_part(self, part: str) -> None:
        """Only the user's own choice counts: a selector whose node is deleted moves on to another."""
        selector, registration = getattr(self.ui, f"{part}Selector"), self._registration

        def choose(node: Any) -> None:
            plan = {each: registration.plan.node(each) for each in _PARTS} | {part: node}
            registration.set_plan(**plan, segment=None if part == "region" else registration.settings.segment)

        selector.connect("nodeActivated(vtkMRMLNode*)", lambda node: self.attempt(lambda: choose(node)))
        self.show(selector, currentNodeID=lambda: node.GetID() if (node := registration.plan.node(part)) else "")

    def _segments(self) -> list[str]:
        region = self._registration.region
        if not (region and region.IsA("vtkMRMLSegmentationNode")):
            return []
        segmentation = region.GetSegmentation()
        return [segmentation.GetSegment(each).GetName() for each in segmentation.GetSegmentIDs()]

    def _images(self) -> list[Any]:
        selectors = self.ui.image1Selector, self.ui.image2Selector, self.ui.image3Selector
        return list(dict.fromkeys(filter(None, (selector.currentNode() for selector in selectors))))

    def _read(self, then: Callable[[str, str | None], None]) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.widget, "Choose a DICOM folder"):
            then(folder, self.ui.seriesEdit.text.strip() or None)

    def _retrain(self) -> None:
        if self.logic.settings.procedure == CINE:  # Its table comes with a new cine, whose region is chosen there.
            self.logic.show_step("cine")
        else:
            self.logic.train()

    def _summary(self) -> list[str]:
        attempt = self._registration.attempt
        return attempt.summary() if attempt else self.logic.settings.results.get("register", [])

    def _verdict_style(self) -> str:
        attempt = self._registration.attempt
        if attempt is None:
            return ""
        colour = "#a85a00" if attempt.by_hand else "#157a3a" if attempt.valid else "#c62828"
        return f"background: {colour}; color: white; font-weight: bold; padding: 4px;"

    def _hint(self) -> str:
        if self._registration.planning is None:
            return "The planning volume must show the patient as they lay when the targets were set."
        if self._registration.views.unlocked:
            return "In the After row, drag the ring or its centre until the images look grey, or drag a target."
        if self._registration.attempt:
            return (
                "Nothing has moved yet. The plan is cyan and the new images are red: where they agree, they look grey."
            )
        return "Tracking is off until it has been trained on the new position." if self._registration.retraining else ""
