"""What all tasks of a search share."""

from typing import Any

from fedhpo.course.cache import Cache
from fedhpo.course.features import Computed
from fedhpo.models.frozen import TensorPool


class Stock:
    """One copy of each frozen tensor and of the rows' features. A worker is sent the features."""

    def __init__(self, features: Computed | None = None) -> None:
        self.tensors, self.features = TensorPool(), features or Cache(8)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stock, (self.features,)
