"""One container of a pod: its exact command, variables, mounts and probes, under bubblewrap."""

import contextlib
import json
import os
import re
import subprocess
import time
from pathlib import Path
from typing import TYPE_CHECKING

from harness.gateway import Json
from harness.shell import Arg

if TYPE_CHECKING:
    from harness.cluster.pod import Pod

# As the kubelet asks: from the node, by the pod's address.
HTTP_PROBE = "import sys, urllib.request as r; r.urlopen(sys.argv[1], timeout=int(sys.argv[2]))"


class Container:
    def __init__(self, pod: "Pod", spec: Json) -> None:
        self.pod, self.spec = pod, spec
        self.image = pod.node.images[spec["image"]]
        self.termination_log = pod.folder / f"{spec['name']}.termination-log"
        self.termination_log.touch()
        self.env = self._variables()

    def start(self) -> "Container":
        """Its stdin and stdout are pipes. With a startup probe, waits for that."""
        words = self.spec.get("command", self.image.entrypoint) + self.spec.get("args", [])
        words = [re.sub(r"\$\((\w+)\)", lambda name: self.env[name[1]], word) for word in words]
        info, told = os.pipe()
        self.process = subprocess.Popen(
            map(str, [*self._sandbox(), "--info-fd", told, "--as-pid-1", "--", *words]),  # type: ignore[call-overload]
            env=self.pod.node.shell.env,
            pass_fds=[told],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        os.close(told)
        self.pod.node.cleanup.callback(self._remove, self.process)
        with open(info) as file:
            self._pid = json.load(file)["child-pid"]
        while "startupProbe" in self.spec and not self.probe("startupProbe"):
            assert self.process.poll() is None, f"{words} ended before it had started up"
            time.sleep(0.05)
        return self

    def signal(self, number: int) -> int:
        """Gives the status that it ends with, which must be within the grace period."""
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)
        return int(self.process.wait(self.pod.spec.get("terminationGracePeriodSeconds", 30)))

    def exec(self, *command: Arg, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.pod.node.shell.run(*self._sandbox(), "--", *command, check=check)

    def probe(self, kind: str) -> bool:
        probe, node = self.spec[kind], self.pod.node
        if "exec" in probe:
            return self.exec(*probe["exec"]["command"], check=False).returncode == 0
        ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
        get = probe["httpGet"]
        url = f"http://{self.pod.place.ip}:{ports[get['port']]}{get['path']}"
        ask = ["python", "-c", HTTP_PROBE, url, probe.get("timeoutSeconds", 1)]
        return node.shell.run(*node.network.node, *ask, check=False).returncode == 0

    def _variables(self) -> dict[str, str]:
        secrets, env = self.pod.node.secrets, dict(self.image.env)
        for source in (source["secretRef"] for source in self.spec.get("envFrom", [])):
            if source["name"] in secrets or not source.get("optional"):
                env |= secrets[source["name"]]
        for variable in self.spec.get("env", []):
            match variable.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "key": key}}:
                    env[variable["name"]] = secrets[name][key]
                case {"fieldRef": {"fieldPath": path}}:
                    env[variable["name"]] = self.pod.fields[path]
                case _:
                    env[variable["name"]] = variable["value"]
        return env

    def _sandbox(self) -> list[Arg]:
        security = self.pod.spec.get("securityContext", {}) | self.spec.get("securityContext", {})
        command: list[Arg] = [*self.pod.place.enter, "bwrap", "--die-with-parent", "--clearenv"]
        command += ["--unshare-user", "--unshare-pid", "--cap-drop", "ALL"]
        command += ["--uid", security.get("runAsUser", 0), "--gid", security.get("runAsGroup", 0)]
        command += ["--proc", "/proc", "--dev", "/dev"]
        command += ["--bind", self.termination_log, "/dev/termination-log"]
        for mount in self.spec.get("volumeMounts", []):
            how = "--ro-bind" if mount.get("readOnly") else "--bind"
            command += [how, self.pod.volumes[mount["name"]], mount["mountPath"]]
        files: dict[str, Path] = {**self.image.files, "/etc/resolv.conf": self.pod.node.resolv_conf}
        for path, file in files.items():
            command += ["--ro-bind", file, path]
        if security.get("readOnlyRootFilesystem"):
            command += ["--remount-ro", "/"]
        for name, value in self.env.items():
            command += ["--setenv", name, value]
        return [*command, "--chdir", self.spec.get("workingDir", "/")]

    @staticmethod
    def _remove(process: subprocess.Popen[str]) -> None:
        with process:
            process.kill()
