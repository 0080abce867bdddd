"""The largest model of a search space is refused before the first, small ones are trained."""

from typing import Any

from fedhpo.config import CN
from fedhpo.config.loading import searched_space
from fedhpo.data.dataset import FederatedData
from fedhpo.models.build import model_factory, require_size
from fedhpo.models.feeding import fed_factory
from fedhpo.models.size import TooLarge
from fedhpo.search.space import exact_space


def require_largest_model(cfg: CN, data: FederatedData, model: Any) -> None:
    """Refuse a search whose model is too large with each whole number at its upper bound."""
    dimensions, corner = exact_space(searched_space(cfg)).dimensions, {}
    for key, dimension in dimensions.items():
        values = dimension.choices or [dimension.upper]
        if key.startswith("model.") and all(type(value) is int for value in values):
            if dimension.tied:  # the corner may be forbidden, so each trial is judged alone
                return
            corner[key] = max(values)
    if not corner:
        return
    place = "hpo.ss, at " + ", ".join(f"{key} {value}" for key, value in corner.items())
    corner.setdefault("model.out_channels", cfg.model.out_channels or data.outputs)
    for name in (
        dimensions["model.type"].choices if "model.type" in dimensions else [cfg.model.type]
    ):
        model_cfg = cfg.with_params(corner | {"model.type": name}, check=False).model
        try:
            factory = fed_factory(model_factory(model, name), data.source)
            require_size(factory, model_cfg, data.splits["train"].x, place)
        except TooLarge:
            raise
        except Exception:  # any other fault is one of the trials with these values, if any come up
            continue
