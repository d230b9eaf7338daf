"""A pod that keeps writing to its volumes, and says which files are safely on disk."""

import hashlib
import re
import subprocess
import threading
from contextlib import contextmanager

from tests.cluster.harness.pods import IDLE
from tests.support.waiting import wait_until

# Each start of the container has a directory of its own, so one that follows a power cut overwrites no evidence.
_WRITE = """
set -e
run=$(cat /proc/sys/kernel/random/uuid)
for volume in VOLUMES; do mkdir /$volume/$run; sync /$volume; done
for number in $(seq 100000); do
  for volume in VOLUMES; do
    seq $number $((number + 1500)) >/$volume/$run/$number
    sync /$volume/$run/$number /$volume/$run
    seq 1500 >>/$volume/$run/never-synced
  done
  echo $run $number
  sleep PAUSE
  if test -e /dev/shm/halt; then rm /dev/shm/halt; IDLE; fi
done
"""
_ACKNOWLEDGEMENT = re.compile(r"(?P<run>[0-9a-f-]{36}) (?P<number>\d+)\n")


class Writer:
    def __init__(self, namespace, name, volumes, pause=0.2):
        self.volumes = list(volumes)
        script = _WRITE.replace("VOLUMES", " ".join(volumes)).replace("PAUSE", str(pause)).replace("IDLE", IDLE)
        self.pod = namespace.create_pod(name, volumes, script=script)
        self.acknowledged = {}  # by run, the last file whose fsync had returned

    @contextmanager
    def watched(self):
        """Follows the log from here. What is only on the node would be lost with its power."""
        argv = self.pod.cluster.kubectl_argv("logs", f"-n{self.pod.namespace}", self.pod.name, "--follow", "--tail=0")
        seen = []

        def follow(lines):
            for line in lines:
                if match := _ACKNOWLEDGEMENT.fullmatch(line):
                    self.acknowledged[match["run"]] = int(match["number"])
                    seen.append(line)
                else:
                    # The log holds the shell's own messages too, and a power cut can leave half a line.
                    print(f"{self.pod.name} logged {line!r}")

        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as logs:
            reader = threading.Thread(target=follow, args=[logs.stdout])
            reader.start()
            try:
                wait_until(lambda: len(seen) >= 3, f"{self.pod.name} writes", timeout=180, interval=0.1)
                yield
            finally:
                logs.terminate()
                reader.join()

    def halt(self):
        """Ends its writing and keeps its container, which would exit at the first write to a full volume."""
        self.pod.sh("touch /dev/shm/halt; while test -e /dev/shm/halt; do sleep 0.2; done")

    def assert_whole(self, volumes=None):
        """In one exec, since each takes seconds on an emulated node."""
        assert self.acknowledged
        commands, expected = [], []
        for run, last in self.acknowledged.items():
            written = "".join(f"{line}\n" for number in range(1, last + 1) for line in range(number, number + 1501))
            for directory in (f"/{volume}/{run}" for volume in volumes or self.volumes):
                commands.append(f"cd {directory} && echo $PWD $(cat $(seq {last}) | md5sum)")
                expected.append(f"{directory} {hashlib.md5(written.encode()).hexdigest()} -")
        assert self.pod.sh(" && ".join(commands)).splitlines() == expected
