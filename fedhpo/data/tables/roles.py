"""Which of a table's columns are the label, the client, the split, the group and the time."""

from fedhpo.data.arrays import SPLIT_NAMES
from fedhpo.data.dataset import listing
from fedhpo.data.settings import DataSettings
from fedhpo.data.tables.cells import LABEL_NAMES, Cells, find_column
from fedhpo.errors import DataError, did_you_mean, logger

Roles = dict[str, list[str]]  # only the label may have several columns


def label_keys(settings: DataSettings) -> list[str]:
    """`data.label_column` as a list."""
    given = settings.label_column
    return list(given) if isinstance(given, tuple) else [given] * bool(given)


def require_column(cells: Cells, key: str, setting: str) -> str:
    """The column that `data.<setting>` calls `key`."""
    names = list(cells.columns)
    if name := find_column(names, key):
        return name
    raise DataError(
        f"{cells.source} has no column '{key}' (data.{setting}).{did_you_mean(key, names)} "
        f"Its columns, at the positions 0 to {len(names) - 1}: {listing(names, 30)}."
    )


def find_roles(cells: Cells, dropped: list[str], settings: DataSettings) -> Roles:
    """The columns that the config names; failing that, those with the customary names."""
    roles: Roles = {}
    taken: set[str] = set()
    given = [("label", key) for key in label_keys(settings)]
    given += [(r, getattr(settings, f"{r}_column")) for r in ("client", "split", "group", "time")]
    for role, key in given:
        if key:
            name = require_column(cells, key, f"{role}_column")
            if name in taken or (role == "label" and name in dropped):
                raise DataError(
                    f"{cells.source}: the column '{name}' is named in data.{role}_column and in "
                    "another data key. Give it one role."
                )
            roles.setdefault(role, []).append(name)
            taken.add(name)
    for name, values in cells.columns.items():
        role = name.casefold()
        if role in roles or name in dropped or name in taken:
            continue
        if role == "client" and settings.splitter and cells.files is None:
            logger.warning(
                "%s: the column '%s' is used as an input, since data.splitter is set. "
                "List it in data.drop_columns, or name it in data.client_column.",
                cells.source,
                name,
            )
        elif role in ("label", "client") or (
            role == "split" and any(str(v).strip().lower() in SPLIT_NAMES for v in values.unique())
        ):
            roles[role] = [name]
            taken.add(name)
    if "label" not in roles:
        roles = {"label": [_customary_label(cells, {*taken, *dropped})], **roles}
    return roles


def _customary_label(cells: Cells, taken: set[str]) -> str:
    free = [name for name in cells.columns if name not in taken]
    # Where the label comes last by custom, a column y elsewhere is more likely a coordinate.
    keys = ("target", "class", "-1") if cells.label_last else LABEL_NAMES
    for key in keys:
        if name := find_column(free, key):
            logger.info(
                "%s: the %scolumn '%s' is taken as the label. Set data.label_column for another.",
                cells.source,
                "last " if key == "-1" else "",
                name,
            )
            return name
    raise DataError(
        f"{cells.source}: name the column to predict in data.label_column. "
        f"Its columns: {listing(list(cells.columns), 30)}."
    )
