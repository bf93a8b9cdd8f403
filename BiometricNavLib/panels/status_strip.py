"""The state at a glance, from across a control room: in words as well as colour."""

import math

import qt
import slicer

from BiometricNavLib.logic.availability import target_in_place
from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.logic.steps import PROCEDURES, THERMAL
from BiometricNavLib.panels.form import Form, put

_GREEN, _RED, _PURPLE, _BLUE, _AMBER, _GREY = "#157a3a", "#c62828", "#8e1b9e", "#1f5fa8", "#a85a00", "#555d66"
_IMAGE_STEPS = ("track", "baselines", "temperature")
_STATE_COLOURS = {"tracking": _GREEN, "lost": _RED, "stale": _PURPLE, "training": _BLUE}


def _tile(colour: str, size_px: int) -> str:
    return f"background: {colour}; color: white; font-size: {size_px}px; font-weight: bold; padding: {size_px // 4}px;"


class StatusStrip(Form):
    def __init__(self, logic: ProcedureLogic) -> None:
        super().__init__("StatusStrip", logic)
        ui = self.ui
        self.show(ui.stateLabel, text=self._state, styleSheet=lambda: _tile(self._state_colour(), 30))
        self.show(
            ui.gateLabel,
            text=lambda: self._gate().replace(" ", "\n"),
            styleSheet=lambda: _tile(self._gate_colour(), 17),
        )
        self.show(
            ui.rateLabel, text=lambda: f"{logic.status.echo_rate_hz:,.0f} echoes/s", styleSheet=lambda: _tile(_GREY, 16)
        )
        self.show(ui.latencyLabel, text=self._latency, styleSheet=lambda: _tile(_GREY, 16))
        self.button(ui.disarmButton, "disarm")
        for widget in (ui.gateLabel, ui.disarmButton, ui.rateLabel, ui.latencyLabel):
            self.show_if(widget, lambda: self._has_ultrasound)
        for label in (ui.stateLabel, ui.recordLabel):
            self.show_if(label, lambda: self._has_ultrasound or logic.session or logic.interrupted)
        self._step = ""
        self._updates.append(self._hold_height)
        self.show(ui.recordLabel, text=lambda: "Recording" if logic.status.recording else "Not recording")
        self.show(
            ui.recordLabel,
            styleSheet=lambda: _tile(
                _GREEN if logic.status.recording else _GREY if logic.why_not("stop") else _RED, 16
            ),
        )
        self.show_text(ui.temperatureLabel, self._temperature)
        self.show(ui.temperatureLabel, styleSheet=lambda: _tile(_RED if logic.thermometry.live.warning else _GREY, 17))
        self.show_text(ui.connectionsLabel, self._connections)
        self.show(
            ui.connectionsLabel, styleSheet=lambda: _tile(_GREY if all(logic.status.connections.values()) else _RED, 14)
        )
        self.show_text(ui.alarmLabel, self._warnings)
        self.show(ui.alarmLabel, styleSheet=lambda: _tile(_RED if logic.failure or logic.status.alarms else _AMBER, 14))
        for button, action in ((ui.stopRobotButton, "robot.halt"), (ui.emergencyButton, "robot.emergency")):
            button.styleSheet = f"QPushButton {{ {_tile(_RED, 22)} border: 2px outset #7f1a1a; }}"
            self.button(button, action)
            self.show_if(button, lambda: not logic.why_not("robot.halt"))
        self.button(ui.offerButton, "", lambda: logic.show_step("register"))
        self.show_if(ui.offerButton, lambda: logic.registration.offered and logic.settings.step != "register")
        self.button(ui.restartButton, "restart")
        self.show_if(ui.restartButton, lambda: logic.interrupted)
        self.button(ui.finishButton, "finish")
        self.button(ui.cancelButton, "cancel")
        self.show_if(ui.finishButton, lambda: logic.status.collecting)
        self.show_if(ui.activityRow, lambda: logic.activity)
        self.show(
            ui.progressBar, value=lambda: round(100 * logic.stage.fraction), format=lambda: f"{logic.stage.text} %p%"
        )

        # The module's panel scrolls, and gives way to other modules; this copy does neither.
        self.toolbar = qt.QToolBar("BiometricNav status")
        self.toolbar.objectName = "BiometricNavStatus"
        self.summary = qt.QLabel()
        self.summary.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Preferred)
        self.summary.minimumWidth = 300  # or its text would set the least width of the whole window
        self.summary.textFormat = qt.Qt.PlainText
        self.toolbar.addWidget(self.summary)
        self.halt = qt.QPushButton()
        self.toolbar.addWidget(self.halt)
        self.button(self.halt, "disarm", self._halt)
        self.show(self.halt, text=lambda: "Disarm" if logic.why_not("robot.halt") else "STOP ROBOT")
        if window := slicer.util.mainWindow():
            window.addToolBar(qt.Qt.BottomToolBarArea, self.toolbar)
            self.show_if(self.toolbar, lambda: logic.session or logic.interrupted)
        self.show(self.summary, text=self._summary, styleSheet=lambda: _tile(self._state_colour(), 24))

    def close(self) -> None:
        if window := slicer.util.mainWindow():
            window.removeToolBar(self.toolbar)
        self.toolbar.deleteLater()

    @property
    def _has_ultrasound(self) -> bool:
        if session := self.logic.session:
            return session.profile.digitizer.kind != "none"
        return "setup" in PROCEDURES[self.logic.settings.procedure]

    def _hold_height(self) -> None:
        """Within a step it never shrinks, or a warning that comes and goes would move Arm under the mouse."""
        step, self._step = self._step, self.logic.settings.step
        put(self.widget, minimumHeight=self.widget.height if self.logic.session and step == self._step else 0)

    def _halt(self) -> None:
        if not self.logic.why_not("robot.halt"):
            self.logic.robot.halt()
        self.logic.disarm()

    def _state(self) -> str:
        if not self._has_ultrasound and (robot := self.logic.robot.report):
            return f"ROBOT {robot.state.upper()}"
        return self.logic.status.state.upper()

    def _state_colour(self) -> str:
        return _STATE_COLOURS.get(self.logic.status.state, _GREY)

    def _gate(self) -> str:
        status = self.logic.status
        return "GATE OPEN" if status.gate_open else "GATE ARMED" if status.gate_armed else "GATE CLOSED"

    def _gate_colour(self) -> str:
        status = self.logic.status
        return _AMBER if status.gate_open else _BLUE if status.gate_armed else _GREY

    def _latency(self) -> str:
        latency_ms = self.logic.status.latency_ms
        return f"Latency {latency_ms:.2f} ms" if math.isfinite(latency_ms) else "Latency: none"

    def _temperature(self) -> str:
        logic = self.logic
        expected = logic.session and (logic.status.temperature or logic.settings.procedure == THERMAL)
        return logic.thermometry.live.words if expected else ""

    def _connections(self) -> str:
        links = self.logic.status.connections
        if down := [name for name, up in links.items() if not up]:
            return f"DOWN: {', '.join(down)}"
        return f"Connected: {', '.join(links)}" if links else ""

    def _summary(self) -> str:
        status = self.logic.status
        parts = [self._state()]
        if self._has_ultrasound:
            parts += [self._gate(), f"{status.echo_rate_hz:,.0f} echoes/s", self._latency()]
        parts += filter(None, [self._temperature()])
        parts.append("Recording" if status.recording else "NOT RECORDING")
        parts += [f"{name.upper()} DOWN" for name, up in status.connections.items() if not up]
        return "   |   ".join(parts + ["ALARM"] * bool(status.alarms))

    def _warnings(self) -> str:
        logic, status = self.logic, self.logic.status
        lines = [str(logic.failure or ""), *status.alarms, *status.warnings]
        if status.state == "tracking" and not logic.activity:
            lines.append(target_in_place(logic))
        if status.reason and status.state in ("lost", "stale"):
            lines.append(f"No position: {status.reason}.")
        if status.latch_cause:
            lines.append(f"The gate latched closed: {status.latch_cause}.")
        if logic.reviewing and logic.session:
            lines.append("The views show the past. This strip is live.")
        elif logic.live_views and logic.live_views.image_spoiled and logic.settings.step in _IMAGE_STEPS:
            lines.append("The image on show is spoiled: it was not tracked throughout.")
        return "\n".join(filter(None, lines))
