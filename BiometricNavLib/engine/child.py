"""The engine as the child of an `EngineProcess`."""

import math
from typing import Any

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.engine import Engine
from BiometricNavLib.link.json_lines import json_line
from BiometricNavLib.link.parent import Parent, child_main, parents_token


def _serve(settings: dict[str, Any]) -> None:
    with Engine(Profile.from_dict(settings.pop("profile")), **settings) as engine:
        stopping = False

        def answer(request: dict[str, Any], _: float) -> dict[str, Any]:
            nonlocal stopping
            if "command" not in request:  # The parent asks whether the engine is there, or asks it to stop.
                stopping |= request.get("stop", False)
                return {}
            engine.obey(request["command"], request["arguments"], request.get("expires_s", math.inf))
            return vars(engine.status())

        greeting = {"viewer_port": engine.open_viewer(parents_token()), "offset_s": engine.live.journal.offset_s}
        parent = Parent(engine.loop, greeting | engine.ports, answer)
        engine.on_status = lambda status: parent.endpoint.send_latest("status", json_line(status=vars(status)))
        engine.live.journal.listener = lambda event: parent.endpoint.send(json_line(**event))
        engine.run(lambda: stopping or parent.gone)


if __name__ == "__main__":
    child_main(_serve)
