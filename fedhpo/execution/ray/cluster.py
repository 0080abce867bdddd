"""Reaching a Ray cluster, or starting one."""

import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from fedhpo.errors import ConfigError, RunError, logger

_ANSWER_SECONDS = 10.0
_HTTP2_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HTTP2_SETTINGS = b"\x04"


@contextmanager
def connected(address: str, cpus: int) -> Iterator[None]:
    """Use the caller's Ray, or else the one at `address`, or else a local one with `cpus`."""
    try:
        import ray
    except ImportError:
        raise ConfigError(
            "hpo.executor: Ray is not installed. Run: pip install 'fedhpo[ray]'"
        ) from None
    if ray.is_initialized():
        if address not in ("", "auto", ray.get_runtime_context().gcs_address):
            logger.warning(
                "hpo.ray.address has no effect: this process is already connected to Ray."
            )
        yield
        return
    if address not in ("", "auto"):
        _require_answer(address)
    on_sigterm = signal.getsignal(signal.SIGTERM)  # Ray puts its own in its place
    try:
        _init(address, cpus)
        yield
    finally:
        ray.shutdown()
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


def _init(address: str, cpus: int) -> None:
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            ray.init(
                address or "local",
                num_cpus=None if address else cpus or None,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
    except Exception as error:
        if address:
            raise ConfigError(f"hpo.ray.address: cannot join '{address}': {error}") from error
        raise RunError(
            f"A local Ray could not start: {error}\nhpo.num_workers also works without Ray."
        ) from error


def _require_answer(address: str) -> None:
    """Ray itself would keep trying a wrong address for many minutes."""
    advice = "Give the HOST:PORT that `ray start --head` prints, 'auto', or '' for a local Ray."
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host, port = None, None
    if not host or not port:
        raise ConfigError(f"hpo.ray.address: '{address}' is not HOST:PORT. {advice}")
    try:
        with socket.create_connection((host, port), _ANSWER_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            # Ray's head speaks gRPC, so its first frame is that of any HTTP/2 server.
            connection.sendall(_HTTP2_HELLO)
            if connection.recv(9)[3:4] == _HTTP2_SETTINGS:
                return
        cause = "another kind of server has that port"
    except (OSError, UnicodeError) as error:
        cause = str(error)
    raise ConfigError(f"hpo.ray.address: no Ray answers at {address} ({cause}). {advice}")
