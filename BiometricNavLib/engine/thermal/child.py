"""The thermometry process: answers each request with what is new in the record."""

from typing import Any

from BiometricNavLib.engine.thermal.follower import Follower
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.parent import Parent, child_main
from BiometricNavLib.procedure.record import open_record


def _serve(settings: dict[str, Any]) -> None:
    with open_record(settings.pop("path")) as record, Loop() as loop:
        follower = Follower(record, **settings)
        parent = Parent(loop, {}, lambda request, _: follower.advance(**request))
        while not parent.gone:
            loop.poll(1.0)


if __name__ == "__main__":
    child_main(_serve)
