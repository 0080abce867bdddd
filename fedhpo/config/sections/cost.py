"""The keys of the simulated clock. Their names and defaults are FedHPO-Bench's."""

from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import POSITIVE, Number
from fedhpo.config.node import CN


def extend_cost(cfg: CN) -> None:
    key = declarer(cfg, "cost", varies="never", affects="scores")
    key("c", 1.0, "Mean seconds of a client's local work, on the simulated clock.", Number(0))
    text = "Rows that a client processes in cost.c seconds; 0: any work takes that long."
    key("rows_per_c", 0.0, text, Number(0))
    key("time_server", 0.0, "Seconds that the server takes in a round.", Number(0))
    key("cross_device", False, "Leave out the server's bandwidth, as for many devices.")
    for name, rate, whose in (
        ("client_up", 65536.0, "a client uploads"),
        ("client_down", 196608.0, "a client downloads"),
        ("server_up", 65536.0, "the server sends"),
    ):
        key(f"bandwidth.{name}", rate, f"Parameters of 4 bytes that {whose} a second.", POSITIVE)
