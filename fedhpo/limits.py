"""The one table of limits. Each lies above what users bring, and is checked before it costs."""

from dataclasses import dataclass

from fedhpo.errors import ConfigError, InputError


class LimitError(ConfigError):
    """A config asks for more than a limit allows."""


@dataclass(frozen=True)
class Limit:
    most: int
    things: str  # what is counted, in the plural
    way_out: str

    def require(self, count: float, place: str, error: type[InputError] = LimitError) -> None:
        """Refuse a `count` above the limit. `place` names the key or the file that asks for it."""
        if count > self.most:
            counted = f"{round(count):,}" if count < 10**20 else "over 10^20"
            cause = f"{counted} {self.things} are more than the limit of {self.most:,}."
            raise error(f"{place}: {cause} {self.way_out}".removeprefix(": "))


# Configs and paths
YAML_BYTES = Limit(4 * 2**20, "bytes of a YAML file", "Is this the right file?")
NESTING = Limit(32, "levels of nesting", "Flatten it.")
CONFIG_KEYS = Limit(20_000, "keys of a config", "Give their common start one mapping as its value.")
ALIASED_VALUES = Limit(100_000, "values that aliases expand to", "Use fewer aliases.")
INTEGER_BITS = Limit(64, "bits of a whole number", "Use a smaller number.")
# Both leave room below Linux's own for the names that fedhpo appends.
NAME_BYTES = Limit(240, "bytes of one name in a path", "Choose a shorter name.")
PATH_BYTES = Limit(3_800, "bytes of a path", "Choose a shorter path.")

# Searches
SEARCHED_KEYS = Limit(2_000, "keys and conditions of a space", "Search fewer keys.")
GRID = Limit(100_000, "combinations of a grid", "List fewer values, or draw from them at random.")
TRIALS = Limit(200_000, "trials of a search", "Ask for fewer candidates or repeats.")
REPEATS = Limit(10_000, "repeats of a candidate", "Ask for fewer.")
SKIPPED_REPEATS = Limit(10**18, "repeats before the first", "Use a smaller index.")
GENERATIONS = Limit(2_000, "generations", "Ask for fewer.")
STAGES = Limit(2_000_000, "stages of all trials", "Ask for fewer trials, or longer stages.")
PROBES = Limit(2_000_000, "probes of a search", "Ask for fewer, or set hpo.budget.")
ARMS = Limit(10_000, "arms around a candidate", "Ask for fewer.")
ALL_ARMS = Limit(5_000_000, "arms of all candidates", "Ask for fewer arms or candidates.")
SEARCH_STEPS = Limit(10_000, "search steps of a client", "Ask for fewer.")
RANDOM_FEATURES = Limit(50_000, "random features of a client", "Ask for fewer.")
ALL_RANDOM_FEATURES = Limit(100_000_000, "random features of all clients", "Ask for fewer.")
REGIONS = Limit(10_000, "regions of a private search", "Ask for fewer.")
WORKERS = Limit(2_048, "workers", "Ask for about as many as there are cores.")

# Courses and models
ROUNDS = Limit(10_000_000, "rounds of a course", "Ask for fewer.")
CLIENTS = Limit(2_000_000, "clients", "Ask for fewer.")
LOCAL_STEPS = Limit(1_000_000, "local steps of a round", "Ask for fewer.")
BATCH_ROWS = Limit(10**18, "rows of a batch", "For full batches, give the most rows of a client.")
UNITS = Limit(1_000_000, "units of a layer", "Choose a smaller model.")
LAYERS = Limit(10_000, "layers", "Choose a smaller model.")
MODEL_PARAMETERS = Limit(1_000_000_000, "parameters of a model", "Choose a smaller model.")

# Data
VOCABULARY = Limit(1_048_576, "classes for a token", "Number them from 0, without gaps.")
CLASSES = Limit(65_536, "classes", "Group them, or use a regression loss such as MSELoss.")
GENERATED_NUMBERS = Limit(
    1_000_000_000, "numbers of generated data", "Ask for fewer clients, or fewer or shorter rows."
)
_GROUP_OR_DROP = "Group the texts, or list such columns in data.drop_columns."
CATEGORIES = Limit(1_000, "different texts to one-hot encode", _GROUP_OR_DROP)
ONE_HOT_INPUTS = Limit(10_000, "one-hot inputs", _GROUP_OR_DROP)
ONE_HOT_CELLS = Limit(1_000_000_000, "one-hot cells", _GROUP_OR_DROP)
PADDING = Limit(
    20_000_000,
    "empty cells that fill a table to a rectangle",
    "Delete stray cells and empty rows around the table.",
)
SHEET_ROWS = Limit(1_048_576, "rows of a sheet", "Save the table as CSV.")
SPARSE_CELLS = Limit(200_000_000, "cells of a sparse ARFF file", "Keep fewer attributes or rows.")
