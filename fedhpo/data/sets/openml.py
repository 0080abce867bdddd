"""`<task id>@openml`: the table of an OpenML task, from a local file or else from openml.org."""

import re
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

from fedhpo.data.dataset import FederatedData
from fedhpo.data.settings import PARTITION_KEYS, TABLE_KEYS, DataSettings
from fedhpo.data.tables.table import table_of
from fedhpo.errors import ConfigError, DataError, logger


class _Set(NamedTuple):
    data_id: int
    names: tuple[str, ...] = ()  # OpenML's first


# The tasks of FedHPO-Bench. scikit-learn fetches by a data set's id, which is not its task's.
_TASKS = {
    3: _Set(3, ("kr-vs-kp",)),
    12: _Set(12, ("mfeat-factors",)),
    31: _Set(31, ("credit-g",)),
    53: _Set(54, ("vehicle",)),
    3917: _Set(1067, ("kc1",)),
    7592: _Set(1590, ("adult",)),
    9952: _Set(1489, ("phoneme",)),
    9977: _Set(1486, ("nomao",)),
    9981: _Set(1468, ("cnae-9",)),
    10101: _Set(1464, ("blood-transfusion-service-center", "blood-transfusion", "transfusion")),
    14965: _Set(1461, ("bank-marketing",)),
    146195: _Set(40668, ("connect-4",)),
    146212: _Set(40685, ("shuttle",)),
    146606: _Set(23512, ("higgs",)),
    146818: _Set(40981, ("Australian",)),
    146821: _Set(40975, ("car",)),
    146822: _Set(40984, ("segment",)),
    167119: _Set(41027, ("jungle_chess_2pcs_raw_endgame_complete",)),
    167120: _Set(23517, ("numerai28.6",)),
    168911: _Set(41143, ("jasmine",)),
    168912: _Set(41146, ("sylvine",)),
}
_NAME = re.compile(r"(d?)([0-9]{1,9})@openml", re.IGNORECASE)
_FILE = re.compile(r"(dataset_[0-9]+_)?(?P<stem>.*?)\.(arff|csv|data)(\.gz)?", re.IGNORECASE)


def openml(cfg: Any) -> FederatedData:
    """The task's table; `d<id>@openml` names a data set instead."""
    settings = DataSettings.read(cfg)
    settings.reads_only("root", "file_path", *TABLE_KEYS, *PARTITION_KEYS)
    if not (named := _NAME.fullmatch(settings.type)):
        raise ConfigError(
            f"data.type: '{settings.type}' names no OpenML task. Write its id, as in 31@openml, "
            "or d and the id of a data set, as in d54@openml."
        )
    number, root = int(named[2]), Path(settings.root)
    known = _Set(number) if named[1] else _TASKS.get(number)
    stem = f"{named[1]}{number}"
    stems = [stem, settings.type, *(known.names if known else ())]
    if path := settings.file() if settings.file_path else _local_file(root, stems):
        logger.info("%s is read from %s.", settings.type, path)
        return table_of(path, settings)
    way_out = f"save its ARFF file as '{root / stem}.arff', or name it in data.file_path"
    if known is None:
        raise DataError(
            f"data.type: fedhpo does not know the data set of the OpenML task {number}. Look it up "
            f"at https://www.openml.org/t/{number}. Then write d<data id>@openml, or {way_out}."
        )
    fetched = _fetch(known.data_id, root, way_out)
    if not settings.label_column:
        settings = replace(settings, label_column=tuple(fetched.target_names))
    return table_of(fetched.frame, settings)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _local_file(root: Path, stems: list[str]) -> Path | None:
    """A table under one of these names, in `root` or a folder just below. ARFF comes first."""
    found: dict[str, Path] = {}
    paths = [*sorted(root.glob("*")), *sorted(root.glob("*/*"))]
    for path in sorted(paths, key=lambda path: ".arff" not in path.name.lower()):
        if (parts := _FILE.fullmatch(path.name)) and path.is_file():
            stem = _plain(parts["stem"])
            # Another data set's folder may well hold a client's 3.csv.
            if not stem.isdigit() or parts[3].lower() == "arff":
                found.setdefault(stem, path)
    return next(filter(None, (found.get(_plain(stem)) for stem in stems)), None)


def _fetch(data_id: int, root: Path, way_out: str) -> Any:
    from sklearn.datasets import fetch_openml

    logger.info("'%s' has no file of OpenML's data set %d, so scikit-learn gets it.", root, data_id)
    try:
        return fetch_openml(data_id=data_id, as_frame=True, n_retries=1)
    except (OSError, ValueError, HTTPException) as error:
        raise DataError(
            f"OpenML's data set {data_id} cannot be fetched ({error}). Get it from "
            f"https://www.openml.org/d/{data_id}, and {way_out}."
        ) from None
