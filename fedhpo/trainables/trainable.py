"""The base class of training code that runs one iteration at a time."""

from typing import Any


class Trainable:
    """Training code for `run` that does one iteration at a time.

    Define `step`, and to be paused or copied, `save_checkpoint` and `load_checkpoint`.

    Args:
        config: The trial's config, which is given to `setup`.

    Attributes:
        config: The trial's config.
        iteration: How many steps are done.
        trial_id: The trial's id.
        logdir: The trial's folder.

    Examples:
        >>> class Descent(fedhpo.Trainable):
        ...     def setup(self, config):
        ...         self.x = 1.0
        ...     def step(self):
        ...         self.x -= self.config["lr"] * 2 * self.x
        ...         return {"loss": self.x**2}
        >>> analysis = fedhpo.run(Descent, {"lr": 0.25}, stop={"training_iteration": 2})
        >>> analysis.trials[0].last_result["loss"]
        0.0625
    """

    iteration = 0
    trial_id = logdir = ""

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self.config = {} if config is None else config
        self.setup(self.config)

    def setup(self, config: dict[str, Any]) -> None:
        """Build the model and load the data for `config`. It is called again after a pause."""

    def step(self) -> dict[str, Any]:
        """Train for one iteration and return its metrics. `done: True` ends the trial."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        """Write the state into the folder `checkpoint_dir`, or return it as a dict of JSON data."""
        raise NotImplementedError(f"{type(self).__name__} must define save_checkpoint(dir).")

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        """Take up the state from `checkpoint_dir`: the folder, or the dict that was returned."""
        raise NotImplementedError(f"{type(self).__name__} must define load_checkpoint(dir).")

    def cleanup(self) -> None:
        """Free what `setup` took. It is called when the trial pauses or ends."""
