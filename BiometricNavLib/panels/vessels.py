"""The Vessels step."""

from typing import Any

from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.panels.form import StepForm, options_from
from BiometricNavLib.vessels.settings import METHODS


class VesselsForm(StepForm):
    step = "vessels"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        ui, vessels = self.ui, logic.vessels
        ui.methodBox.addItems(list(METHODS))
        self.show(ui.pathEdit, enabled=lambda: ui.runSelector.currentNode() is None)
        self.button(
            ui.enhanceButton,
            "vessels.enhance",
            lambda: vessels.enhance(self._source(), **self._options()),
            lambda: "" if self._source() else "Choose a file, a volume or a sequence.",
        )
        self.button(ui.exampleButton, "vessels.example", lambda: vessels.example(method=ui.methodBox.currentText))
        self.button(ui.addButton, "vessels.place_sample")
        self.button(ui.removeButton, "vessels.place_sample", lambda: vessels.place_sample(is_vessel=False))
        self.button(ui.clearButton, "vessels.clear_samples")
        self.button(ui.updateButton, "vessels.update", lambda: vessels.update(**self._options(of_source=False)))
        self.show(ui.frameSlider, maximum=lambda: max(vessels.n_frames - 1, 1))
        self.value(ui.frameSlider, lambda: vessels.frame, vessels.show_frame, "vessels.show_frame")
        self.show_result("vessels")

    def _source(self) -> Any:
        return self.ui.runSelector.currentNode() or self.ui.pathEdit.currentPath

    def _options(self, *, of_source: bool = True) -> dict[str, Any]:
        ui = self.ui
        options = {"method": ui.methodBox.currentText, "frame_rate_hz": ui.rateBox.value or None}
        options |= options_from(ui.optionsEdit.text)
        # The run in the scene already has its times, its scale and its logarithm.
        return options if of_source else options | dict.fromkeys(("frame_rate_hz", "pixel_mm", "linear"))
