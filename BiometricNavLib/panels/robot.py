"""The robot's buttons, which a step embeds."""

from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.panels.form import Form


class RobotForm(Form):
    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__("Robot", logic)
        ui = self.ui
        self.button(ui.robotStartButton, "robot.start_up")
        self.button(ui.robotTargetButton, "robot.send_target")
        self.button(ui.robotMoveButton, "robot.move")
        self.button(ui.robotManualButton, "robot.manual")
        self.show_text(ui.robotLabel, lambda: logic.robot.report.words if logic.robot.report else "")
        self.show_if(self.widget, lambda: not logic.why_not("robot.halt"))
