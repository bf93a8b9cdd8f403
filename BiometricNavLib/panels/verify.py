"""The Verify step."""

from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.panels.form import StepForm


class VerifyForm(StepForm):
    step = "verify"

    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__(logic)
        self.setting(self.ui.secondsBox, "verification_s")
        self.button(self.ui.verifyButton, "verify")
        self.show_result("verify")
