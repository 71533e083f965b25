"""The manifests as kustomize renders them, and the images as the Dockerfile describes them."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import yaml  # type: ignore[import-untyped]

from harness.gateway import Json
from harness.sandbox import AGENTS
from harness.tools import CHECKOUT, ROLLWAY, TOOLS

PROGRAMS = TOOLS / "cluster/bin"
DEPLOY = CHECKOUT / "deploy"
POD_AGENT = [TOOLS / "python/bin/python", AGENTS / "pod_agent.py"]


def render(folder: str) -> list[Json]:
    command = [PROGRAMS / "kustomize", "build", DEPLOY / "kubernetes" / folder]
    return list(yaml.safe_load_all(subprocess.check_output(list(map(str, command)))))


@dataclass
class Image:
    """`files` maps a path in the image to what is there."""

    files: dict[str, Path]
    entrypoint: list[str]
    env: dict[str, str] = field(default_factory=dict)


def rollway_images(root: Path) -> dict[str, Image]:
    """Both hold the binary under test, and only what the Dockerfile puts beside it."""
    subprocess.run([DEPLOY / "image-root", ROLLWAY, root], check=True)
    files = {f"/{path.relative_to(root)}": path for path in root.rglob("*") if path.is_file()}

    def stage(name: str) -> Image:
        text = (DEPLOY / "Dockerfile").read_text().partition(f"FROM scratch AS {name}\n")[2]
        lines = text.partition("\nFROM ")[0].splitlines()
        orders = dict(line.split(" ", 1) for line in lines if line)
        env = dict(pair.split("=") for pair in orders.get("ENV", "").split())
        return Image(files, json.loads(orders["ENTRYPOINT"]), env)

    return {"rollway": stage("gateway"), "rollway-tunnel": stage("tunnel")}


def host_image(*entrypoint: str | Path) -> Image:
    """This machine's programs and the test tools, for the images that a user brings."""
    folders = [Path(name) for name in ["/usr", "/bin", "/lib", "/lib64"]]
    folders += [TOOLS, AGENTS]
    files = {str(folder): folder for folder in folders if folder.exists()}
    path = f"{TOOLS}/python/bin:/usr/bin:/bin"
    return Image(files, list(map(str, entrypoint)), {"PATH": path})
