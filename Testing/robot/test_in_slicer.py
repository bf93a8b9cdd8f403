import numpy as np
import pytest

from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.procedure.record import open_record

FRAME = np.eye(4)


def at(*position_mm):
    pose = np.eye(4)
    pose[:3, 3] = position_mm
    return pose


def test_the_robot_is_driven_stopped_and_recorded_through_the_module(desktop, module):
    from BiometricNavLib.panels.robot import RobotForm

    logic, strip = module.logic, module.panel.strip.ui
    robot, form = logic.robot, RobotForm(logic)
    assert not strip.stopRobotButton.visible
    logic.start("virtual-biopsy")
    logic.wait()
    robot.start_up()
    logic.wait()
    form.refresh()
    assert "Calibrate" in form.ui.robotTargetButton.toolTip

    robot.aim(FRAME, at(0, 0, 400))
    robot.send_target()
    with pytest.raises(DeviceError, match="out of reach"):
        logic.wait()

    robot.aim(FRAME, at(0, 0, 10))
    robot.send_target()
    logic.wait()
    robot.aim(at(1, 0, 0), at(0, 0, 10))  # a recalibration
    with pytest.raises(InputError, match="Send the target"):
        robot.move()
    for action in (robot.send_target, robot.move):
        action()
        logic.wait()
    desktop.wait_until(lambda: strip.stateLabel.text == "ROBOT ARRIVED")

    for stop in (lambda: desktop.click(strip.stopRobotButton), logic.cancel, robot.withdraw):
        robot.aim(FRAME, at(0, 0, 240))
        robot.send_target()
        logic.wait()
        robot.move()
        stop()
        logic.wait(until=lambda: robot.report and robot.report.state == "ready" and not logic.activity)
    assert robot.report.needle_to_ras[2, 3] < 240

    robot.simulate("drop")
    desktop.wait_until(lambda: "connection to the robot was lost" in strip.alarmLabel.text)
    logic.stop()
    with open_record(logic.settings.record_path) as record:
        states = [event.details["state"] for event in record.events("robot")]
        assert (states.count("moving"), states.count("arrived"), states[-1]) == (4, 1, "off")
        assert any(
            np.allclose(event.details["needle_to_ras"] or 0, at(0, 0, 10)) for event in record.events("robot needle")
        )
