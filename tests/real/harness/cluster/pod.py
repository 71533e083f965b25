"""A pod: its network, its volumes, and the order in which the kubelet runs its containers."""

import signal
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cluster.container import Container
from harness.gateway import Json

if TYPE_CHECKING:
    from harness.cluster.node import Node


class Pod:
    def __init__(self, node: "Node", name: str, template: Json, namespace: str) -> None:
        metadata, self.spec = template["metadata"], template["spec"]
        assert not self.spec.keys() & {"shareProcessNamespace", "hostNetwork", "hostPID"}
        self.node, self.folder = node, node.shell.folder / name
        self.folder.mkdir()
        self.place = node.network.add(namespace, metadata["labels"])
        self.uid = str(uuid.uuid4())
        self.fields = {
            "metadata.name": name,
            "metadata.namespace": namespace,
            "metadata.uid": self.uid,
        }
        for key, value in metadata.get("annotations", {}).items():
            self.fields[f"metadata.annotations['{key}']"] = value
        self.volumes = {each["name"]: self._volume(each) for each in self.spec.get("volumes", [])}
        specs = self.spec.get("initContainers", []) + self.spec["containers"]
        self.containers = {spec["name"]: Container(self, spec) for spec in specs}
        self.sidecars: list[Container] = []
        self.phase = "Pending"

    def run(self) -> Iterator[Container]:
        """Runs a Job's pod to its end. Yields each container but a sidecar, once it is started."""
        assert self.spec["restartPolicy"] == "Never" and len(self.spec["containers"]) == 1
        self.phase = "Succeeded"
        for container in self.containers.values():
            container.start()
            if container.spec.get("restartPolicy") == "Always":
                self.sidecars.append(container)
                continue
            yield container
            container.process.communicate()
            if container.process.returncode != 0:
                self.phase = "Failed"
                break
        for sidecar in reversed(self.sidecars):
            sidecar.signal(signal.SIGTERM)

    def _volume(self, volume: Json) -> Path:
        folder: Path = self.folder / volume["name"]
        folder.mkdir()
        files = {}
        if "configMap" in volume:
            files = self.node.config_maps[volume["configMap"]["name"]]
        elif "secret" in volume:
            secret = self.node.secrets[volume["secret"]["secretName"]]
            files = {item["path"]: secret[item["key"]] for item in volume["secret"]["items"]}
        else:
            assert "emptyDir" in volume
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder
