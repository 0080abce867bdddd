"""The trainable of the released `generic` folders. What it computes and saves must stay."""

from pathlib import Path

import fedhpo


class Descent(fedhpo.Trainable):
    def setup(self, config):
        self.x = 1.0

    def step(self):
        self.x -= self.config["lr"] * 2 * self.x
        return {"loss": self.x**2}

    def save_checkpoint(self, folder):
        Path(folder, "x.txt").write_text(repr(self.x))

    def load_checkpoint(self, folder):
        self.x = float(Path(folder, "x.txt").read_text())
