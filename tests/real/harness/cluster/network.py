"""A node's network: a namespace for each pod, routed through the node, under NetworkPolicies."""

import itertools
from dataclasses import dataclass

from harness.gateway import Json
from harness.shell import Arg, Shell

NODE = "10.9.0.1"
# Rules see packets and not connections, so replies are known by where they go.
CLIENT_PORTS = "32768-60999"
Port = tuple[str, int]


@dataclass
class Place:
    """One pod's network. A command that starts with `enter` runs in it."""

    namespace: str
    labels: dict[str, str]
    ip: str
    enter: list[Arg]


class Network:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._places: list[Place] = []
        self.policies: list[Json] = []
        self.node = self._hold("unshare", "--map-root-user", "--net")[1]
        shell.run(*self.node, "sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        self._ip(self.node, "link set lo up", f"rule add pref 1 dport {CLIENT_PORTS} lookup main")

    def add(self, namespace: str, labels: dict[str, str]) -> Place:
        pid, enter = self._hold(*self.node, "unshare", "--net")
        number = len(self._places) + 2
        place, link = Place(namespace, labels, f"10.9.0.{number}", enter), f"pod{number}"
        rules = [
            rule
            for other in self._places
            for rule in [*self._rules(place, other), *self._rules(other, place)]
        ]
        self._ip(
            self.node,
            f"link add name {link} type veth peer name eth0 netns {pid}",
            f"address add {NODE}/32 dev {link}",
            f"link set {link} up",
            f"route add {place.ip}/32 dev {link}",
            *rules,
        )
        self._ip(
            enter,
            "link set lo up",
            f"address add {place.ip}/32 dev eth0",
            "link set eth0 up",
            f"route add default via {NODE} dev eth0 onlink",
        )
        self._places.append(place)
        return place

    def _rules(self, source: Place, target: Place) -> list[str]:
        sides = [self._open("egress", source, target), self._open("ingress", target, source)]
        limits = [ports for ports in sides if ports is not None]
        if not limits:
            return []
        pair = f"from {source.ip} to {target.ip}"
        allowed = [
            f"rule add pref 2 {pair} ipproto {protocol} dport {port} lookup main"
            for protocol, port in set.intersection(*limits)
        ]
        return [*allowed, f"rule add pref 3 {pair} prohibit"]

    def _open(self, way: str, pod: Place, peer: Place) -> set[Port] | None:
        """The ports that the policies of `pod` leave open with `peer`. None if none selects it."""
        specs = [
            policy["spec"]
            for policy in self.policies
            if policy["metadata"]["namespace"] == pod.namespace
            and selects(policy["spec"]["podSelector"], pod.labels)
            and way.title() in policy["spec"]["policyTypes"]
        ]

        def is_peer(named: Json) -> bool:
            own = {"matchLabels": {"kubernetes.io/metadata.name": pod.namespace}}
            space = {"kubernetes.io/metadata.name": peer.namespace}
            in_space = selects(named.get("namespaceSelector", own), space)
            return in_space and selects(named["podSelector"], peer.labels)

        ports = {
            (port["protocol"].lower(), port["port"])
            for rule in itertools.chain.from_iterable(spec.get(way, []) for spec in specs)
            if any(map(is_peer, rule["to" if way == "egress" else "from"]))
            for port in rule["ports"]
        }
        return ports if specs else None

    def _hold(self, *unshare: Arg) -> tuple[int, list[Arg]]:
        holder = self._shell.start(*unshare, "sh", "-c", "echo; exec sleep infinity")
        assert holder.stdout and holder.stdout.readline(), "no network namespace can be made"
        flags = ["--user", "--net", "--preserve-credentials"]
        return holder.pid, ["nsenter", "--target", holder.pid, *flags]

    def _ip(self, enter: list[Arg], *commands: str) -> None:
        self._shell.run(*enter, "ip", "-batch", "-", stdin="\n".join(commands) + "\n")


def selects(selector: Json, labels: dict[str, str]) -> bool:
    assert selector.keys() == {"matchLabels"}, f"not modelled: {selector}"
    return bool(selector["matchLabels"].items() <= labels.items())
