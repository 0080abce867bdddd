"""The cross-entropy method's episodes: their returns, and each as a trajectory."""

from fedhpo.analysis.decisions import of_groups
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.drawing import GREY, Picture, axis, dots, figure, thinned
from fedhpo.analysis.wording import shown
from fedhpo.trajectories import Trajectory
from fedhpo.trials.group import as_score


def pictures(experiment: Experiment) -> list[Picture]:
    """Each episode's return, by generation. The lineage pictures draw the schedules."""
    generations = experiment.records("cem")
    points = [
        (number, value, shown(value))
        for number, generation in enumerate(generations, 1)
        for value in thinned(generation["returns"], 100)
    ]
    if not points:
        return []
    ordered = sorted(point[1] for point in points)
    low, high = ordered[len(ordered) // 10], ordered[-1]
    margin = 0.1 * (high - low) or 1.0
    y = axis("return", range=[low - margin, high + margin])
    trace = dots("", points, marker={"color": GREY, "size": 7}, showlegend=False)
    note = "The gain in the metric over a whole course. The worst tenth may lie below the axis."
    plot = figure([trace], axis("generation", dtick=1), y, 300)
    return [Picture("Returns of the episodes", plot, note, small=True)]


def trajectories(experiment: Experiment) -> list[Trajectory]:
    """Each episode, with gains from the score of the untrained model."""
    starts = [as_score(generation["start"]) for generation in experiment.records("cem")]
    return list(of_groups(experiment, *starts[:1]))
