"""The Review step."""

from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.panels.form import StepForm, options_from

_ECHO_FILES = "Echoes (*.npy *.npz *.mat *.nrrd *.nhdr *.mha *.mhd)"


class ReviewForm(StepForm):
    step = "review"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        ui = self.ui
        self.button(
            ui.currentButton,
            "open_record",
            needs=lambda: "" if logic.settings.record_path else "Nothing has been recorded yet.",
        )
        self.button(
            ui.openButton,
            "open_record",
            lambda: self.choose_file("Open a record", "Records (*.bnav)", logic.open_record),
        )
        self.button(
            ui.trackButton, "track_recording", lambda: self.choose_file("Track a recording", _ECHO_FILES, self._track)
        )
        self.show(ui.timeSlider, maximum=lambda: logic.review.end_s if logic.review else 1.0)
        self.show(ui.timeSlider, minimum=lambda: logic.review.start_s if logic.review else 0.0)
        self.value(ui.timeSlider, lambda: logic.review.time_s if logic.review else 0.0, logic.scrub, "scrub")
        self.show_text(ui.momentLabel, lambda: logic.review.description if logic.review else "")
        self.show_text(ui.temperatureLabel, lambda: logic.thermometry.display.reading.words if logic.reviewing else "")
        self.show_result("review")

    def _track(self, path: str) -> None:
        self.logic.track_recording(path, **options_from(self.ui.optionsEdit.text))
