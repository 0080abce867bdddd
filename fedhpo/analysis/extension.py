"""What an extension has reused, and how it stands to the earlier runs of its folder."""

from contextlib import suppress
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import shown
from fedhpo.errors import FolderError
from fedhpo.store import layout


def extension_of(experiment: Experiment) -> dict[str, Any]:
    """The field 'extension' of the summary, if the run is one."""
    if "extends" not in experiment.header:
        return {}
    ledger, runs = experiment.ledger, []
    for number in experiment.header["extends"]:
        folder = f"{layout.PREVIOUS}/{number}"
        with suppress(FolderError):  # a user may have deleted it
            run = experiment.earlier_run(number)
            best = (winner := run.winner) and {
                "group_id": winner.group_id,
                "params": winner.params,
                "performance": winner.score,
                "repeats": len(winner.trials),
                "rounds": winner.round,
            }
            runs.append({"run": number, "folder": folder, "metric": run.metric, "best": best})
    counts = {"reused_rounds": ledger.reused, "rebuilt_rounds": ledger.rebuilt}
    return {"extension": counts | {"earlier": runs}}


def extension_lines(experiment: Experiment, summary: dict[str, Any]) -> list[tuple[str, str]]:
    """(label, text) lines on what was reused, and on an earlier winner that scored better."""
    if not (extension := summary.get("extension")):
        return []
    text = f"{extension['reused_rounds']:,} {experiment.unit}s"
    if folders := [run["folder"] for run in extension["earlier"]]:
        text += f" of {', '.join(folders)}"
    if rebuilt := extension["rebuilt_rounds"]:
        text += f"; {rebuilt:,} were trained again, where a checkpoint was gone"
    lines, sign = [("Reused", text)], -1 if experiment.larger_better else 1
    if experiment.ledger.objectives:  # under which a better score need not be better
        return lines
    rivals = [run for run in extension["earlier"] if run["best"]]
    rivals = [run for run in rivals if run["metric"] == experiment.metric]
    rival = min(rivals, key=lambda run: sign * run["best"]["performance"], default=None)
    own = summary["best"]
    if rival and (not own or sign * rival["best"]["performance"] < sign * own["performance"]):
        best = rival["best"]
        text = f"{rival['folder']} has a better score: {shown(best['performance'])}"
        text += f" at {experiment.unit} {best['rounds']:,}"
        if own and own["repeats"] != best["repeats"]:
            text += f", with hpo.repeat at {best['repeats']}"
        lines.append(("Earlier", text))
    return lines
