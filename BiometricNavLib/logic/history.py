"""`logic.history`: the objects of this procedure, kept in its record with or without an engine."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from BiometricNavLib.errors import InputError
from BiometricNavLib.logic.dependencies import ensure_packages
from BiometricNavLib.logic.feature import Feature
from BiometricNavLib.logic.settings import SettingsNode

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic
    from BiometricNavLib.procedure.contents import Image
    from BiometricNavLib.procedure.keeper import Keeper


@dataclass(frozen=True)
class HistorySettings:
    path: str = ""
    """This procedure's record. One that is only opened for review never becomes it."""
    prepared: bool = False
    """No engine has written it yet."""
    named_by_user: bool = False


class History(Feature):
    def __init__(self, logic: "ProcedureLogic") -> None:
        super().__init__(logic)
        self._settings = SettingsNode(logic.scene, HistorySettings)

    @property
    def path(self) -> Path | None:
        """This procedure's record, if it has one yet."""
        if session := self.logic.session:
            return session.record_path
        return Path(path) if (path := self._settings.read().path) else None

    @property
    def keeper(self) -> "Keeper":
        """Ask for it at each use, since the record changes hands when an engine starts or ends."""
        ensure_packages()
        from BiometricNavLib.procedure.keeper import Keeper

        if session := self.logic.session:
            if not session.ready:
                raise InputError("Wait until the engine has started.")
            return Keeper(session.record_path, session.command)
        return Keeper(path) if (path := self.path) and path.exists() else self.new_record()

    def new_record(self, path: str | os.PathLike[str] | None = None) -> "Keeper":
        """Begin another procedure's record without an engine; by default in the settings' folder."""
        if self.logic.session:
            raise InputError("Stop the engine first: it is writing this procedure's record.")
        ensure_packages()
        from BiometricNavLib.procedure.keeper import Keeper

        keeper = Keeper.create(self.logic._new_record(path, "plan"))
        self._settings.change(path=str(keeper.path), prepared=True, named_by_user=path is not None)
        self.logic.change_settings(record_path=str(keeper.path))
        return keeper

    def hand_over(self, record_path: Path) -> bool:
        """An engine is about to record: copy what was prepared for it, and return whether it has that to resume."""
        from BiometricNavLib.procedure.record import open_record

        was = self._settings.read()
        if prepared := was.prepared and Path(was.path).exists():
            if Path(was.path) != record_path.resolve():
                with open_record(was.path) as record:
                    record.copy(record_path)
                if not was.named_by_user:
                    Path(was.path).unlink()
            self._settings.change(path=str(record_path))
        return prepared

    def image_of(self, volume: Any) -> "Image":
        """A volume node in its own coordinates, whatever transforms are above it."""
        import slicer
        import vtk

        from BiometricNavLib.procedure.contents import Image

        if not isinstance(volume, slicer.vtkMRMLScalarVolumeNode) or volume.GetImageData() is None:
            raise InputError("Choose a volume that holds an image.")
        volume.GetIJKToRASMatrix(ijk_to_ras := vtk.vtkMatrix4x4())
        return Image(slicer.util.arrayFromVolume(volume).copy(), slicer.util.arrayFromVTKMatrix(ijk_to_ras))

    def poll(self) -> None:
        if (session := self.logic.session) and session.ready:
            engines = HistorySettings(str(session.record_path))
            if self._settings.read() != engines:
                self._settings.change(**vars(engines))
