"""Resume is replay: a decision that the journal holds is checked against it, not written again."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from fedhpo.errors import FolderError
from fedhpo.store.encoding import as_stored
from fedhpo.store.folder import Folder
from fedhpo.store.journal import Event
from fedhpo.study.retry import EarlierAttempt
from fedhpo.trials.ledger import charged

_UNCOMPARED = ("crc", "time", "value", "per_client")  # a method's own numbers may drift by a bit


class Replay:
    """What the journal holds that the running scheduler has not yet asked for.

    Samples, additions and other decisions are matched each in their own order, and results by
    trial and target. So an extended search, which interleaves them anew, reuses them all.
    """

    def __init__(self, folder: Folder | None) -> None:
        self._folder = folder
        self.samples: deque[dict[str, Any]] = deque()
        self._adds: deque[Event] = deque()
        self._decisions: deque[Event] = deque()
        self._entries: dict[tuple[str, int], list[dict[str, Any]]] = defaultdict(list)
        self._places: dict[int, int] = {}  # by an entry's id: how many come before it
        self.rounds_ahead = 0  # of the entries not yet asked for
        events = folder.journal.events if folder else []
        self.earlier = EarlierAttempt(folder.retried() if folder else [])
        self.resumed = bool(events or self.earlier.adds)
        self._ended = events[-1].get("reason") if events else None
        for event in events:
            match event["event"]:
                case "sample":
                    self.samples += event["params"]
                case "add":
                    self._adds.append(event)
                case "results":
                    for entry in event["trials"]:
                        self._entries[entry["trial"], entry["target"]].append(entry)
                        self._places[id(entry)] = len(self._places)
                        self.rounds_ahead += charged(entry)
                case "extend":
                    self._decisions.clear()
                case "end":
                    pass
                case _:
                    self._decisions.append(event)

    def write(self, event: Event, *, sync: bool = False) -> None:
        """Journal something new."""
        self._ended = None
        if self._folder:
            self._folder.append(event, sync=sync)

    def decide(self, event: Event, compute: Callable[[], Any] | None = None) -> Event:
        """Journal a decision, or hold it against the recorded one. Returns it as stored.

        `compute` gives the event's 'value', and is not called if the journal has that.
        """
        event = as_stored(event)
        if event["event"] == "add":
            self.earlier.compare(event)
        queue = self._adds if event["event"] == "add" else self._decisions
        if not queue:
            if compute:
                event["value"] = as_stored(compute())
            self.write(event)
            return event
        recorded = queue.popleft()
        if _essence(recorded) != _essence(event):
            raise self._mismatch(f"asks for {_essence(event)}", recorded)
        return recorded

    def next_advance(self, to_round: int) -> list[int]:
        """The groups of the journal's next decision, if that is an advance to `to_round`."""
        event = self._decisions[0] if self._decisions else {}
        return event["groups"] if event.get("to_round") == to_round else []

    def entries(self, trial_id: str, target: int) -> list[dict[str, Any]]:
        """What the journal holds of a trial's way to `target`; each entry is given once."""
        self.rounds_ahead -= self.has(trial_id, target)
        return self._entries.pop((trial_id, target), [])

    def in_order(self, entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Entries that it has given, as they came in: cohort by cohort."""
        return sorted(entries, key=lambda entry: self._places[id(entry)])

    def has(self, trial_id: str, target: int) -> int:
        """How many rounds of a trial's way to `target` the journal holds."""
        return sum(map(charged, self._entries.get((trial_id, target), ())))

    def is_done(self, trial_id: str, target: int) -> bool:
        """Whether the journal holds all of that way."""
        return any(entry["done"] for entry in self._entries.get((trial_id, target), ()))

    def unused(self) -> list[dict[str, Any]]:
        """The entries not yet asked for, such as the final repeats of a winner since beaten."""
        return [entry for entries in self._entries.values() for entry in entries]

    def require_used_up(self, reason: str) -> None:
        """Raise if the scheduler has ended, for `reason`, before the journal's decisions have."""
        if reason == "budget":  # 0.1.0 journalled every candidate, however far beyond the budget
            self._adds.clear()
        for queue in (self._decisions, self._adds):
            if queue and reason != "time":
                raise self._mismatch("has ended", queue[0])

    def end(self, reason: str) -> None:
        """Journal the end, unless this was the replay of a run that had ended."""
        if self._ended != reason:
            self.write({"event": "end", "reason": reason}, sync=True)

    def _mismatch(self, what: str, recorded: Event) -> FolderError:
        path = self._folder and self._folder.journal.path
        return FolderError(
            f"{path}: the replay does not match the journal. The "
            f"scheduler {what}, where the journal holds {_essence(recorded)}. Its code has "
            "changed, or it draws random numbers that are not from study.rng. Undo the change, "
            "or start again with --overwrite."
        )


def _essence(event: Event) -> Event:
    return {name: value for name, value in event.items() if name not in _UNCOMPARED}
