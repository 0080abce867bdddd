"""`--retry-failed`: the search runs anew, and takes what did not fail from its earlier attempt."""

from collections import defaultdict
from typing import Any

from fedhpo.store.journal import Event
from fedhpo.trials.group import Group, TrialState
from fedhpo.trials.ledger import charged


class EarlierAttempt:
    """Its sound results, which hold for the groups that are added just as they were then."""

    def __init__(self, events: list[Event]) -> None:
        self.adds = [event for event in events if event["event"] == "add"]
        self._same: list[bool] = []  # for each group added so far
        self._entries: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for entry in (entry for event in events for entry in event.get("trials", ())):
            self._entries[entry["trial"]].append(entry)

    def compare(self, add: Event) -> None:
        """Take note of the next group."""
        then = self.adds[len(self._same)] if len(self._same) < len(self.adds) else {}
        same = add == {name: then[name] for name in then.keys() - {"crc", "time"}}
        self._same.append(same and ("parent" not in add or self._same[add["parent"]]))

    def entries(self, group: Group, trial: TrialState, target: int) -> list[dict[str, Any]]:
        """What took `trial` from where it stands towards `target`, short of any failure."""
        found: list[dict[str, Any]] = []
        round = trial.round
        for entry in self._entries.get(trial.trial_id, ()) if self._same[group.number] else ():
            # A restored trainable's first entry begins at its checkpoint's round.
            is_first = not (trial.begun or found) and entry is self._entries[trial.trial_id][0]
            starts_here = entry["round"] - charged(entry) == round or is_first
            if entry["target"] == target and entry["status"] != "failed" and starts_here:
                found.append(entry)
                round = entry["round"]
        return found

    def gone_further(self, trial: TrialState) -> bool:
        """Whether the trial's folder holds results of rounds that it has not reached this time."""
        return any(entry["round"] > trial.round for entry in self._entries.get(trial.trial_id, ()))
