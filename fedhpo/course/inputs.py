"""The files that a course reads must stay what they were when its search began."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fedhpo.config import CN
from fedhpo.config.loading import named_files
from fedhpo.data import load_data
from fedhpo.data.dataset import FederatedData
from fedhpo.errors import ConfigError, InputChangedError, InputError
from fedhpo.store.files import digest, input_files

_GO_ON = "Put it back and run the same command again, or start anew with --overwrite."


@dataclass
class Seen:
    """What the files were at the start. A worker is given this."""

    starts: list[str]  # the fingerprints of the files of federate.restore_from
    stamps: list[tuple[str, int, int]]  # of the data's files; only a hint that they have changed


class Inputs:
    """The data under the config itself, and the way to that of a trial which changes it."""

    def __init__(self, cfg: CN, given: Any, data: FederatedData | None, seen: Seen | None) -> None:
        if cfg.data.local_encoding:
            raise ConfigError(
                "data.local_encoding is for a method's probes, in which a client trains by itself. "
                "No model could be shared or predict under it. Leave it out."
            )
        self._cfg, self._given = cfg, given
        self._starts = named_files(cfg, "federate.restore_from")
        self.seen = seen or Seen([digest(name) for name in self._starts], self._stamps())
        self.data = data or load_data(cfg, given)

    def _data_files(self) -> list[str]:
        files = named_files(self._cfg, "data.file_path") or named_files(self._cfg, "data.root")
        return [*files, *named_files(self._cfg, "data.edges_path")]

    def _stamps(self) -> list[tuple[str, int, int]]:
        stamps = []
        for file in (file for name in self._data_files() for file in input_files(name)):
            with suppress(OSError):
                stamps.append((file.name, (stat := file.stat()).st_size, stat.st_ctime_ns))
        return stamps

    def data_under(self, cfg: CN) -> FederatedData:
        """The data of a trial, from files that are still the same."""
        try:
            return load_data(cfg, self._given)
        finally:
            if (stamps := self._stamps()) != self.seen.stamps:
                self._require_same_data()
                self.seen.stamps = stamps

    def _require_same_data(self) -> None:
        cause = ""
        try:
            if load_data(self._cfg, self._given).fingerprint() == self.data.fingerprint():
                return
        except InputError as error:
            cause = f" It can no longer be read: {error}"
        raise InputChangedError(
            f"The data in {self._data_files()[0]} has changed since the search began.{cause} "
            f"{_GO_ON}"
        )

    def require_same_start(self, cfg: CN) -> None:
        """Raise if the weights that a trial starts from have changed since the search began."""
        name = cfg.federate.restore_from
        if name in self._starts and digest(name) != self.seen.starts[self._starts.index(name)]:
            raise InputChangedError(f"{name} has changed since the search began. {_GO_ON}")
