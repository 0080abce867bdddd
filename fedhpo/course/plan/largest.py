"""The largest model of a search space is refused before the first, small ones are trained."""

from typing import Any

from fedhpo.config import CN
from fedhpo.config.loading import searched_space
from fedhpo.data.dataset import FederatedData
from fedhpo.models.build import model_factory, require_size
from fedhpo.models.size import TooLarge


def require_largest_model(cfg: CN, data: FederatedData, model: Any) -> None:
    """Refuse a search whose model is too large with each whole number at its upper bound."""
    space, corner = searched_space(cfg), {}
    for key, spec in space.items():
        values = spec.get("choices") or [spec.get("upper")]
        if key.startswith("model.") and all(type(value) is int for value in values):
            corner[key] = max(values)
    if not corner:
        return
    place = "hpo.ss, at " + ", ".join(f"{key} {value}" for key, value in corner.items())
    corner.setdefault("model.out_channels", cfg.model.out_channels or data.outputs)
    for name in space.get("model.type", {}).get("choices") or [cfg.model.type]:
        model_cfg = cfg.with_params(corner | {"model.type": name}, check=False).model
        try:
            require_size(model_factory(model, name), model_cfg, data.splits["train"].x, place)
        except TooLarge:
            raise
        except Exception:  # any other fault is one of the trials with these values, if any come up
            continue
