"""A mount namespace of a test's own, for a small disk or a made-up hosts file."""

from harness.shell import Arg, Shell


class Mounts:
    """A command that starts with `enter` sees what `run` has mounted."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        holder = shell.start(
            "unshare", "--map-root-user", "--mount", "sh", "-c", "echo; exec sleep infinity"
        )
        assert holder.stdout and holder.stdout.readline(), "no mount namespace can be made"
        self.enter: list[Arg] = ["nsenter", "--target", holder.pid, "--user", "--mount"]
        self.enter += ["--preserve-credentials"]

    def run(self, *command: Arg, check: bool = True) -> str:
        return self._shell.run(*self.enter, *command, check=check).stdout

    def name_hosts(self, *names: str) -> None:
        """Makes these names, which are remote by their spelling, lead to 127.0.0.1."""
        hosts = self._shell.folder / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {' '.join(names)}\n")
        self.run("mount", "--bind", hosts, "/etc/hosts")
