"""The base class of training code that runs one iteration at a time."""

from typing import Any


class Trainable:
    """Define `step`, and to be paused or copied, `save_checkpoint` and `load_checkpoint`.

    Attributes:
        config: The trial's config.
        iteration: How many steps are done.
        trial_id: The trial's id.
        logdir: The trial's folder.
    """

    iteration = 0
    trial_id = logdir = ""

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self.config = {} if config is None else config
        self.setup(self.config)

    def setup(self, config: dict[str, Any]) -> None:
        """Build the model and load the data."""

    def step(self) -> dict[str, Any]:
        """Train for one iteration and return its metrics. `done: True` ends the trial."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        """Write the state into the folder, or return it as a dict of JSON data."""
        raise NotImplementedError(f"{type(self).__name__} must define save_checkpoint(dir).")

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        """Take up the state from the folder, or from the dict that `save_checkpoint` returned."""
        raise NotImplementedError(f"{type(self).__name__} must define load_checkpoint(dir).")

    def cleanup(self) -> None:
        """Free what `setup` took. It is called when the trial pauses or ends."""
