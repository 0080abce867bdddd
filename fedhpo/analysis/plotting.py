"""The report's figures, as Plotly objects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import figures
from fedhpo.analysis.report.drawing import Picture, label
from fedhpo.analysis.report.heatmap import heatmap

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Plots:
    """The `plot_*` methods. With nothing to draw, a figure says so and has no traces."""

    _experiment: Experiment

    def plot_progress(self) -> "Figure":
        """The best score so far against the rounds spent."""
        return _figure(figures.progress(self._experiment))

    def plot_curves(self) -> "Figure":
        """Learning curves, with a cross where a group was eliminated."""
        return _figure(figures.curves(self._experiment))

    def plot_params(self) -> "Figure":
        """The score against each param, in a panel each."""
        return _figure(figures.each_param(self._experiment))

    def plot_heatmap(self, x: str, y: str, *, round: int | None = None) -> "Figure":
        """A heat map of the score over two searched params.

        A grid or a choice has a column or row for each value, up to 40. A range has up to 12 bins,
        on the scale of its search, with a dot for each group. A conditional key has one more,
        `not set`. A group whose params changed on the way, as in PBT, is left out.

        A cell shows the best of its groups. One that lost no repeat comes first, and `*` marks a
        score that lacks one. A cell with only diverged or failed groups has a triangle.

        Args:
            x: The param along the bottom, by its key or the key's last part.
            y: The param up the side.
            round: The round of all the scores. By default it is the one at which the most groups
                were scored, so after `sha` the first rung.

        Examples:
            >>> config = {"a": fedhpo.grid_search([1, 2, 3]), "b": fedhpo.grid_search([10, 20])}
            >>> analysis = fedhpo.run(lambda c: c["a"] + c["b"], config, mode="max")
            >>> analysis.plot_heatmap("a", "b").data[0].z
            ([11.0, 12.0, 13.0], [21.0, 22.0, 23.0])
        """
        return _figure(heatmap(self._experiment, x, y, round))

    def plot_importances(self) -> "Figure":
        """Each param's importance."""
        return _figure(figures.importances(self._experiment))

    def plot_clients(self) -> "Figure":
        """The winner's score on each client."""
        return _figure(figures.clients(self._experiment))

    def plot_method(self) -> "Figure":
        """The search method's own pictures, in a panel each."""
        return _figure(figures.method(self._experiment))


def _figure(pictures: Sequence[Picture]) -> "Figure":
    from plotly.graph_objects import Figure
    from plotly.subplots import make_subplots

    if not pictures:
        note = {"text": "This experiment has nothing to draw here.", "showarrow": False}
        hidden = {"visible": False}
        return Figure(layout={"annotations": [note], "xaxis": hidden, "yaxis": hidden})
    if len(pictures) == 1:
        figure = Figure(pictures[0].figure)
        title = {"text": label(pictures[0].title), "y": 0.98, "yanchor": "top"}
        return figure.update_layout(
            title=title, margin_t=80, height=figure.layout.height + 80, template="plotly_white"
        )
    titles = [label(picture.title) for picture in pictures]
    figure = make_subplots(len(pictures), 1, subplot_titles=titles)
    named = set()
    for row, picture in enumerate(pictures, 1):
        for trace in picture.figure["data"]:
            name = trace.get("name")
            listed = trace.get("showlegend", True) and name is not None and name not in named
            named.add(name)
            figure.add_trace(trace | {"legendgroup": name, "showlegend": listed}, row, 1)
        figure.update_xaxes(picture.figure["layout"]["xaxis"], row=row, col=1)
        figure.update_yaxes(picture.figure["layout"]["yaxis"], row=row, col=1)
    return figure.update_layout(height=360 * len(pictures), template="plotly_white")
