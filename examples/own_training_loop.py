"""Tune a training loop of your own, here gradient descent on a noisy bowl."""

import json
from pathlib import Path

import numpy as np

import fedhpo as tune


class Descent(tune.Trainable):
    def setup(self, config):
        self.position = 10.0

    def step(self):
        rng = np.random.default_rng([self.config.get(tune.TRIAL_INDEX, 0), self.iteration])
        self.position -= self.config["lr"] * (self.position + rng.normal())
        return {"loss": self.position**2}

    def save_checkpoint(self, checkpoint_dir):
        Path(checkpoint_dir, "state.json").write_text(json.dumps(self.position))

    def load_checkpoint(self, checkpoint_dir):
        self.position = json.loads(Path(checkpoint_dir, "state.json").read_text())


if __name__ == "__main__":
    analysis = tune.run(
        Descent,
        config={"lr": tune.loguniform(1e-3, 3.0)},
        num_samples=27,
        metric="loss",
        mode="min",
        stop={"training_iteration": 27},
        scheduler="sha",
        repeat=3,
    )
    print(analysis.best_config)
