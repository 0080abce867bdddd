"""The files that a course reads must stay what they were when its search began."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedhpo.config import CN
from fedhpo.data import load_data
from fedhpo.data.dataset import FederatedData
from fedhpo.errors import InputChangedError, InputError
from fedhpo.store.files import digest, input_files

_GO_ON = "Put it back and run the same command again, or start anew with --overwrite."


def start_files(cfg: CN) -> list[str]:
    """The files of `federate.restore_from`: the config's, and those that are searched."""
    searched = (cfg.hpo.ss or {}).get("federate.restore_from", {}).get("choices", ())
    return [name for name in (cfg.federate.restore_from, *searched) if name]


class Inputs:
    """The data under the config itself, and the fingerprints of the files to start from."""

    def __init__(self, cfg: CN, given: Any) -> None:
        self._cfg, self.given = cfg, given
        self._stamps = self._look()
        self.data = load_data(cfg, given)
        self.starts = [digest(Path(name)) for name in start_files(cfg)]
        self._fingerprints: dict[Hashable, str] = {}

    def _look(self) -> list[Any]:
        stamps = []
        for file in input_files(self._cfg.data.file_path):
            with suppress(OSError):
                stamps.append((file.name, file.stat().st_size, file.stat().st_ctime_ns))
        return stamps

    def data_under(self, cfg: CN, key: Hashable) -> FederatedData:
        """The data of a trial that changes it. `key` is equal for trials that share theirs."""
        if (stamps := self._look()) != self._stamps:
            self._require(self.data.fingerprint(), lambda: load_data(self._cfg, self.given))
            self._stamps = stamps
        data = load_data(cfg, self.given)
        self._require(self._fingerprints.setdefault(key, data.fingerprint()), lambda: data)
        return data

    def _require(self, fingerprint: str, load: Callable[[], FederatedData]) -> None:
        with suppress(InputError):
            if load().fingerprint() == fingerprint:
                return
        name = self._cfg.data.file_path or self._cfg.data.type
        raise InputChangedError(f"The data ({name}) has changed since the search began. {_GO_ON}")

    def require_same_start(self, cfg: CN) -> None:
        """Raise if the weights that a trial starts from have changed since the search began."""
        name = cfg.federate.restore_from
        if name and name in start_files(self._cfg) and digest(Path(name)) not in self.starts:
            raise InputChangedError(f"{name} has changed since the search began. {_GO_ON}")
