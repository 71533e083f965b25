"""The node: it takes rendered manifests, and has a DNS and a mock model at `engine`."""

import contextlib
from pathlib import Path

from harness.cluster.container import Container
from harness.cluster.manifests import Image, rollway_images
from harness.cluster.network import Network, selects
from harness.cluster.pod import Pod
from harness.gateway import Json
from harness.shell import Arg, Shell

NAMESPACE = "lab"
DOMAIN = f"{NAMESPACE}.svc.cluster.local"


class Node:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.images: dict[str, Image] = rollway_images(shell.folder / "image")
        self.cleanup = contextlib.ExitStack()
        self.network = Network(shell)
        self.secrets: dict[str, dict[str, str]] = {}
        self.config_maps: dict[str, dict[str, str]] = {}
        self._names = shell.folder / "names"
        self._names.mkdir()

        dns = self.network.add("kube-system", {"k8s-app": "kube-dns"})
        self._serve(dns.enter, "dns.py", self._names)
        self.resolv_conf = shell.folder / "resolv.conf"
        search = f"{DOMAIN} svc.cluster.local cluster.local"
        self.resolv_conf.write_text(f"nameserver {dns.ip}\nsearch {search}\noptions ndots:5\n")

        mock = ["sidecar", "mock", "--listen=0.0.0.0:8000", "--allow-host=engine"]
        engine = self.bystander("engine", {}, image="rollway", args=mock).start()
        assert engine.process.stdout.readline()

    def close(self) -> None:
        self.cleanup.close()

    def apply(self, objects: list[Json]) -> dict[str, Pod]:
        """Gives the pods by name, with no container started."""
        pods = {}

        def of_kind(kind: str) -> list[Json]:
            return [each for each in objects if each["kind"] == kind]

        self.config_maps |= {it["metadata"]["name"]: it["data"] for it in of_kind("ConfigMap")}
        for policy in of_kind("NetworkPolicy"):
            self.network.policies.append({**policy, "metadata": {"namespace": NAMESPACE}})
        for job in of_kind("Job"):
            name = job["metadata"]["name"]
            pods[name] = Pod(self, f"{name}-x7k2p", job["spec"]["template"], NAMESPACE)
        services = {it["metadata"]["name"]: it["spec"] for it in of_kind("Service")}
        for stateful in of_kind("StatefulSet"):
            spec = stateful["spec"]
            template, service = spec["template"], services[spec["serviceName"]]
            assert service["clusterIP"] == "None"
            assert selects({"matchLabels": service["selector"]}, template["metadata"]["labels"])
            for claim in spec["volumeClaimTemplates"]:
                volume = {"name": claim["metadata"]["name"], "emptyDir": {}}
                template["spec"]["volumes"].append(volume)
            for number in range(spec["replicas"]):
                name = f"{stateful['metadata']['name']}-{number}"
                pods[name] = Pod(self, name, template, NAMESPACE)
                self.name(f"{name}.{spec['serviceName']}", pods[name].place.ip)
        return pods

    def name(self, host: str, ip: str) -> None:
        (self._names / f"{host}.{DOMAIN}").write_text(ip)

    def bystander(self, name: str, labels: dict[str, str], **container: object) -> Container:
        """A pod that is not in the manifests, with a Service of its name. It is not started."""
        volumes = [{"name": "data", "emptyDir": {}}]
        spec = {"containers": [{"name": name, **container}], "volumes": volumes}
        pod = Pod(self, name, {"metadata": {"labels": labels}, "spec": spec}, NAMESPACE)
        self.name(name, pod.place.ip)
        return pod.containers[name]

    def bring_in(self, host: str, port: int, own_port: int) -> None:
        """Puts a server on the test's own loopback in the cluster, as `host` and `port`."""
        place = self.network.add(NAMESPACE, {})
        self._serve([], "relay.py", f"{host}.sock", own_port)
        self._serve(place.enter, "relay.py", port, f"{host}.sock")
        self.name(host, place.ip)

    def _serve(self, enter: list[Arg], script: str, *args: Arg) -> None:
        server = self.shell.start(*enter, "python", Path(__file__).with_name(script), *args)
        assert server.stdout and server.stdout.readline()
