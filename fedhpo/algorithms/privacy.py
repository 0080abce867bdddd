"""Client-level DP-FedAvg."""

from fedhpo.hooks import Algorithm


class Privacy(Algorithm):
    pass
