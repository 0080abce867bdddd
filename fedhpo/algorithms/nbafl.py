"""NbAFL."""

from fedhpo.hooks import Algorithm


class NbAFL(Algorithm):
    pass
