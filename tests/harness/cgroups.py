"""A private cgroup tree for one cluster, so that its kubelet sees no one else's containers."""

import contextlib
import uuid
from pathlib import Path

from harness.namespace import Namespace
from harness.wait import wait_for

MOUNTS = Path("/sys/fs/cgroup")
NAMESPACE_FILE = "/run/cgroup-namespace"


def _parents() -> dict[Path, Path]:
    """For each hierarchy's mount point, the group to make ours in."""
    if (MOUNTS / "cgroup.controllers").exists():
        # In cgroup v2 a group with processes in it, as ours has, cannot hand controllers down.
        return {MOUNTS: MOUNTS}
    parents = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, ours = line.split(":", 2)
        mount = MOUNTS / (controllers.removeprefix("name=") or "unified")
        if mount.exists():
            parents[mount] = mount / ours.lstrip("/")
    return parents


def _make(group: Path) -> None:
    group.mkdir()
    if (group / "cgroup.clone_children").exists():
        # A new v1 cpuset is empty, and takes no process until it is filled.
        for setting in group.glob("cpuset.[cm][pe][um]s"):
            setting.write_text((group.parent / setting.name).read_text())


def _join(groups: list[Path]) -> str:
    return "".join(f"echo $$ >{group}/cgroup.procs\n" for group in groups)


class Cgroups:
    """One new group in each hierarchy, v1 or v2. Remove it after its processes have ended."""

    def __init__(self) -> None:
        name = f"imds-broker-test-{uuid.uuid4().hex[:8]}"
        self._groups = {mount: parent / name for mount, parent in _parents().items()}
        for group in self._groups.values():
            _make(group)
            _make(group / "daemons")

    def mount_in(self, node: Namespace) -> list[str]:
        """Makes our groups the roots that `node` sees, and returns a prefix to run daemons in them."""
        script = _join(list(self._groups.values()))
        script += f"touch {NAMESPACE_FILE}\nunshare --cgroup={NAMESPACE_FILE} true\n"
        for mount, group in self._groups.items():
            script += f"mount --bind {group} {mount}\n"
        node.run(["sh", "-ec", script])
        join = _join([mount / "daemons" for mount in self._groups])
        return ["sh", "-ec", f'{join}exec nsenter --cgroup={NAMESPACE_FILE} "$@"', "sh"]

    def remove(self) -> None:
        def removed() -> bool:
            for group in self._groups.values():
                for folder in sorted(group.glob("**"), reverse=True):
                    with contextlib.suppress(OSError):
                        folder.rmdir()
            return not any(group.exists() for group in self._groups.values())

        wait_for(removed, "the cluster's cgroups to empty")
