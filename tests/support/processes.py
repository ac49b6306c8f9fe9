"""Real processes for tests, in a network namespace that has only a loopback interface."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import REPOSITORY

SERVICES = Path(os.environ.get("SIGEMD_SERVICES", "/opt/sigemd-services"))
# In seconds, for a wait that ends by itself if all is well, though a slow machine may first compile every kernel.
PATIENCE = 300


def wait_until(condition, seconds=PATIENCE, explain=str):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting. {explain()}"
        time.sleep(0.1)
    return found


class Host:
    """Runs commands in its own network, home and working folder. Making one takes root."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        (folder / "bin").mkdir()
        for name, module in (("sigemd", "sigemd_dask"), ("dask", "dask")):
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -m {module} "$@"\n')
            (folder / "bin" / name).chmod(0o755)
        programs = [folder / "bin", SERVICES / "kubernetes/bin", "/usr/sbin", "/usr/bin", "/bin"]
        self.environment = {
            **{name: value for name, value in os.environ.items() if name.startswith(("NUMBA_", "OPENBLAS_"))},
            **{"HOME": str(folder), "TMPDIR": str(folder), "USER": "root", "PYTHONPATH": str(REPOSITORY)},
            "PATH": os.pathsep.join(map(str, programs)),
        }
        command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment)
        assert self._holder.stdout.readline() == b"up\n", "Cannot make a network namespace."
        self._network = _network_of(self._holder.pid)
        assert self._network not in (None, _network_of(os.getpid()))

    def start(self, name, *command, **variables):
        """In the background, as the leader of a process group, writing to the log `name`."""
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                self._inside(command),
                env=self.environment | variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.started.append(process)
        return process

    def run(self, *command, check=True, text=None):
        done = subprocess.run(
            self._inside(command),
            env=self.environment,
            cwd=self.folder,
            input=text,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert not (check and done.returncode), done.stderr
        return done

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def processes(self):
        """Every live process that was started here, directly or not."""
        found = [each for each in psutil.process_iter() if _network_of(each.pid) == self._network]
        return [each for each in found if each.pid != self._holder.pid]

    def cpu_seconds(self):
        """Of the live processes. Unlike the clock, it counts only work."""
        total = 0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                total += process.cpu_times().user
        return total

    def close(self):
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        for process in self.started:
            process.wait()
        self._holder.communicate()

    def _inside(self, command):
        # If the tests are a script's background job, they ignore Ctrl-C, and the command would inherit that.
        return ["env", "--default-signal=INT", "nsenter", f"--net=/proc/{self._holder.pid}/ns/net", *map(str, command)]


@contextmanager
def own_host(folder):
    host = Host(folder)
    try:
        yield host
    finally:
        host.close()


def _network_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/ns/net").readlink()
