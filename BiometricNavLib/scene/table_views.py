"""A mapping table: its entries, its echoes, their similarity and its quality."""

from typing import TYPE_CHECKING

import numpy as np

from BiometricNavLib.scene.charts import GREY, Chart, Series
from BiometricNavLib.scene.nodes import Nodes
from BiometricNavLib.scene.pictures import Axis, Picture
from BiometricNavLib.scene.signal_views import SignalViews
from BiometricNavLib.scene.views import Views
from BiometricNavLib.scene.vtk_arrays import fill_table

if TYPE_CHECKING:
    from BiometricNavLib.tracking.table import MappingTable


class TableViews:
    def __init__(self, nodes: Nodes, views: Views, signals: SignalViews) -> None:
        self._nodes, self._views, self._signals = nodes, views, signals
        self._echoes = Picture(nodes, views, "TableEchoes", "Echoes by position", place=3, aspect=1.15)
        self._matrix = Picture(
            nodes, views, "SimilarityMatrix", "Similarity of entries", place=4, aspect=1, smooth=False
        )
        self._quality = Chart(nodes, views, "Quality", "Dissimilarity against distance", "1 - similarity", legend=True)

    def show_table(self, table: "MappingTable") -> None:
        """Show a table's entries, echoes, similarity matrix, quality plot and coverage."""
        from BiometricNavLib.tracking.views import echo_image, similarity_matrix  # needs pyFFTW

        entries = self._nodes.get("Entries", "vtkMRMLTableNode", "Mapping table")
        positions = {_position_title(number): column for number, column in enumerate(table.positions_mm.T, 1)}
        fill_table(entries, {"Entry": np.arange(len(table), dtype=np.int32)} | positions)
        entries.SetUseColumnTitleAsColumnHeader(True)
        entries.SetLocked(True)
        self._views.show_table("Entries")

        image = echo_image(table)
        self._echoes.draw(image.decibels.T, Axis(*image.along_mm), Axis(*image.depth_mm), (-16, 12))
        ends = -0.5, len(table) - 0.5
        self._matrix.draw(similarity_matrix(table)[:, ::-1], Axis(*ends, "{:g}"), Axis(*ends[::-1], "{:g}"), (0, 1))

        quality = table.quality
        distance_mm, mean, _, least, greatest = quality.dissimilarity_curve.T
        farthest_mm = min(5 * quality.width_mm, distance_mm[-1])
        self._quality.set_axes("Distance between two echoes (mm)", (0, farthest_mm), (0, 1.3))
        extremes = Series(np.concatenate([least, [np.nan], greatest]), GREY, width=1)
        self._quality.draw("mean", distance_mm, {"Mean": Series(mean)})
        self._quality.draw("range", np.concatenate([distance_mm, [0], distance_mm]), {"Range": extremes})
        self._signals.show_coverage(quality.coverage.edges_mm, quality.coverage.counts)


def _position_title(number: int) -> str:
    return "Position (mm)" if number == 1 else f"Position {number} (mm)"
