"""The one table of limits. Each lies above what users bring, and is checked before it costs."""

from dataclasses import dataclass

from fedhpo.errors import ConfigError, InputError


@dataclass(frozen=True)
class Limit:
    most: int
    things: str  # what is counted, in the plural
    way_out: str

    def require(self, count: float, place: str, error: type[InputError] = ConfigError) -> None:
        """Refuse a `count` above the limit. `place` names the key or the file that asks for it."""
        if count > self.most:
            raise error(
                f"{place}: {count:,.0f} {self.things} are more than the limit of {self.most:,}. "
                f"{self.way_out}"
            )


MODEL_PARAMETERS = Limit(1_000_000_000, "parameters of a model", "Choose a smaller model.")
