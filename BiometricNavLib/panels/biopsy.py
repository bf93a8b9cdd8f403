"""A biopsy's steps: Plan, Calibrate, Aim and Confirm."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from BiometricNavLib.errors import InputError
from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.panels.form import StepForm
from BiometricNavLib.panels.robot import RobotForm
from BiometricNavLib.resources import resource_path

if TYPE_CHECKING:
    from BiometricNavLib.biopsy.case import Case


class _BiopsyForm(StepForm):
    def show_case(self, label: Any, lines: Callable[["Case"], list[str]]) -> None:
        biopsy = self.logic.biopsy
        self.show_text(label, lambda: "\n".join(filter(None, lines(biopsy.case))) if biopsy.begun else "")

    def volume_missing(self) -> str:
        return "" if self.ui.volumeSelector.currentNode() or self.logic.biopsy.virtual else "Choose a volume first."

    def closing_button(self, button: Any, action: str, *selectors: Any) -> None:
        """It also empties the selectors, or the next needle or calibration could be taken from the old image."""

        def close() -> None:
            getattr(self.logic.biopsy, action)()
            for selector in (self.ui.volumeSelector, *selectors):
                selector.setCurrentNode(None)

        self.button(button, f"biopsy.{action}", close)

    def offer_virtual_scan(self) -> None:
        virtual = "From the virtual scanner"
        self.show(self.ui.volumeSelector, noneDisplay=lambda: virtual if self.logic.biopsy.virtual else "None")


class PlanForm(_BiopsyForm):
    step = "plan"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        ui, biopsy = self.ui, logic.biopsy
        bundled = sorted(path.stem for path in resource_path("Profiles", "Biopsy").glob("*.toml"))
        self.offer(ui.deviceBox, lambda: list(dict.fromkeys([*bundled, self._device()])), self._device)
        self.value(ui.deviceBox, self._device, biopsy.use_device, "biopsy.use_device")
        self.button(
            ui.deviceButton,
            "biopsy.use_device",
            lambda: self.choose_file("Choose a device's profile", "Profiles (*.toml)", biopsy.use_device),
        )
        for selector in (ui.diagnosticSelector, ui.planningSelector):
            selector.connect("nodeActivated(vtkMRMLNode*)", lambda _: self.attempt(self._preview))
        self.button(ui.addButton, "", self._add_target)
        self.button(ui.planButton, "biopsy.plan", self._plan, self._missing)
        self.show_case(ui.resultLabel, self._places)
        self._planning = None
        self._updates.append(self._show_plan)

    def _show_plan(self) -> None:
        """One that was made elsewhere: in the console, by the virtual suite, or before the scene was saved."""
        registration, node = self.logic.registration, self.logic.biopsy.node
        was, self._planning = self._planning, registration.planning
        if self._planning not in (None, was, self.ui.planningSelector.currentNode()):
            is_carried = node("diagnostic") and node("planning") is self._planning
            self.ui.planningSelector.setCurrentNode(self._planning)
            self.ui.diagnosticSelector.setCurrentNode(node("diagnostic") if is_carried else None)
            self.ui.targetsSelector.setCurrentNode(node("diagnostic targets") if is_carried else registration.targets)
            self.ui.regionSelector.setCurrentNode(None if is_carried else registration.region)

    def _device(self) -> str:
        return self.logic.biopsy.settings.device

    def _preview(self) -> None:
        self.logic.biopsy.views.preview(
            self.ui.diagnosticSelector.currentNode(), self.ui.planningSelector.currentNode()
        )

    def _add_target(self) -> None:
        selector, views = self.ui.targetsSelector, self.logic.biopsy.views
        selector.setCurrentNode(
            selector.currentNode() or self.logic.registration.targets or views.add_targets("Targets")
        )
        self.logic.views.start_placing(selector.currentNode())

    def _missing(self) -> str:
        chosen = self.ui.planningSelector.currentNode() and self.ui.targetsSelector.currentNode()
        return "" if chosen else "Choose the planning volume and the targets first."

    def _plan(self) -> None:
        parts = ("planning", "targets", "region", "diagnostic")
        self.logic.biopsy.plan(*(getattr(self.ui, f"{part}Selector").currentNode() for part in parts))

    def _places(self, case: "Case") -> list[str]:
        places = [f"{name}: R {r:.1f}, A {a:.1f}, S {s:.1f} mm" for name, (r, a, s) in case.targets_ras_mm.items()]
        planning = self.logic.registration.planning
        return [f"The plan, on {planning.GetName()}:", *places] if planning else []


class CalibrateForm(_BiopsyForm):
    step = "calibrate"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        ui, biopsy = self.ui, logic.biopsy
        for widget in (ui.rotationCaption, ui.rotationEdit, ui.markersCaption, ui.markersSelector):
            self.show_if(widget, lambda: biopsy.begun and hasattr(biopsy.case.device, "needle_at"))
        self.offer_virtual_scan()
        self.show_case(ui.stateLabel, lambda case: case.summary()[:1])
        self.button(ui.findButton, "biopsy.calibrate", self._find, self.volume_missing)
        self.show_case(
            ui.resultLabel, lambda case: shown.summary() if (shown := biopsy.proposal or case.calibration) else []
        )
        hint = "Not in use yet. Scroll through the slices: the green outlines must lie on the bright rods or markers."
        self.show_text(ui.hintLabel, lambda: hint if biopsy.proposal else "")
        self.closing_button(ui.acceptButton, "accept_calibration", ui.markersSelector)
        ui.acceptButton.connect("clicked(bool)", lambda _: ui.rotationEdit.clear())
        self.button(ui.rejectButton, "biopsy.reject_calibration")
        self.button(ui.doubtButton, "biopsy.doubt_calibration")
        for button in (ui.doubtButton, ui.keepButton):
            self.show_if(button, lambda: biopsy.begun and biopsy.case.calibration)
        self.button(ui.keepButton, "biopsy.keep_calibration")

    def _find(self) -> None:
        ui, typed = self.ui, self.ui.rotationEdit.text.strip(" °").replace(",", ".")
        try:
            rotation_deg = float(typed) if typed else None
        except ValueError:
            raise InputError("Give the dial's reading as a number of degrees.") from None
        self.logic.biopsy.calibrate(ui.volumeSelector.currentNode(), rotation_deg, ui.markersSelector.currentNode())


class AimForm(_BiopsyForm):
    step = "aim"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        ui, biopsy = self.ui, logic.biopsy
        self.offer(
            ui.targetBox, lambda: ["", *(biopsy.case.targets_ras_mm if biopsy.begun else ())], lambda: biopsy.target
        )
        self.value(ui.targetBox, lambda: biopsy.target, biopsy.choose, "biopsy.choose")
        self.show_case(ui.settingsLabel, lambda case: [case.describe(biopsy.target)] if biopsy.target else [])
        self.show_case(ui.liveLabel, self._live)
        self.show_case(ui.resultLabel, lambda case: case.summary())
        self.robot = RobotForm(logic)
        ui.robotHolder.layout().addWidget(self.robot.widget)
        self._updates.append(self.robot.refresh)
        self.button(
            ui.connectButton, "start", lambda: self.choose_file("Choose a profile", "Profiles (*.toml)", logic.start)
        )
        self.show_if(ui.connectButton, lambda: not (logic.session or logic.settings.virtual))
        self.button(ui.patientButton, "biopsy.move_patient")
        self.show_if(ui.patientButton, lambda: biopsy.virtual)

    def _live(self, case: "Case") -> list[str]:
        biopsy = self.logic.biopsy
        if not (biopsy.target and (needle := biopsy.live_needle)):
            return []
        miss = needle.miss(case.targets_ras_mm[biopsy.target], case.device.overshoot_mm)
        return [f"Live error of the expected needle: {miss}"]


class ConfirmForm(_BiopsyForm):
    step = "confirm"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        ui, biopsy = self.ui, logic.biopsy
        self.button(
            ui.findButton,
            "biopsy.confirm",
            lambda: biopsy.confirm(ui.volumeSelector.currentNode()),
            self.volume_missing,
        )
        self.show_case(ui.resultLabel, lambda case: [*case.needle_summary(), biopsy.needle_note])
        self.offer_virtual_scan()
        self.show_case(ui.hintLabel, self._hints)
        self.show_case(ui.doubtLabel, lambda case: [case.why_not_calibrated])
        self.closing_button(ui.doneButton, "mark_done")
        self.button(ui.handButton, "biopsy.place_needle")
        self.closing_button(ui.retractButton, "retract")

    def _hints(self, case: "Case") -> list[str]:
        if case.miss is None:
            return []
        stale = "No registration of this image is approved, so the error is from where the target was before."
        return [
            "Check the orange needle, and drag its ends to correct it.",
            "" if self.logic.biopsy.registered else stale,
        ]
