"""Run a command that starts Ray, alone or under Flower, where it can reach only itself.

Ray probes cloud metadata addresses when it starts, even with its usage statistics off. The
command must still pass `include_dashboard=False` to Ray: no variable sets that.
"""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes Ray's own address 127.0.0.1
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
}
# When the first process of a PID namespace ends, the kernel ends all the others.
OWN_PROCESSES = ["--pid", "--fork", "--mount-proc", "--kill-child"]
# The shell stays as that first process, which is deaf to signals, so the command is not.
LOOPBACK = '"$0" link set lo up || exit; "$@"; exit $?'


@functools.cache
def _namespaces():
    """The words to put before a command, or else None and the reason."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    setpriv, unshare, ip = (shutil.which(name, path=path) for name in ("setpriv", "unshare", "ip"))
    if None in (setpriv, unshare, ip):
        return None, "a private network needs `unshare`, `setpriv` (util-linux) and `ip` (iproute2)"
    tied = [setpriv, "--pdeathsig", "KILL"]  # a caller that is killed cannot clean up
    network = "-n" if os.geteuid() == 0 else "-rn"
    for processes in (OWN_PROCESSES, []):
        prefix = [*tied, unshare, network, *processes, "/bin/sh", "-c", LOOPBACK, ip]
        attempt = subprocess.run([*prefix, "true"], capture_output=True, text=True)
        if attempt.returncode == 0:
            return prefix, None
    return None, f"no private network can be made here: {attempt.stderr.strip()}"


def why_not_sealed():
    """The reason why `run_sealed` cannot work on this machine, or None if it can."""
    return _namespaces()[1]


def run_sealed(argv, timeout, cwd=None, env=None):
    """Run `argv` with a private home and only a loopback, and capture its output as text.

    `env` adds to this process's environment, and cannot undo a precaution. Past `timeout`
    seconds the command is ended and `subprocess.TimeoutExpired` is raised.
    """
    prefix, reason = _namespaces()
    if prefix is None:
        raise RuntimeError(f"{argv[0]} was not started, because {reason}")
    # Ray's sockets lie under RAY_TMPDIR, and a socket's path has at most 107 bytes.
    with tempfile.TemporaryDirectory(prefix="s", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        inherited = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
        private = {"HOME": home, "RAY_TMPDIR": home, "FLWR_HOME": f"{home}/.flwr"}
        with subprocess.Popen(
            [*prefix, *argv],
            cwd=cwd,
            env={**inherited, **(env or {}), **QUIET, **private},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
