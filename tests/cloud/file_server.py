"""The NFS server behind an EFS file system."""

import shutil
from pathlib import Path

from machine import SHELL, Settings, spawn
from router import Router, host_network, sh


class FileServer:
    def __init__(self, settings: Settings, router: Router, id: str) -> None:
        self.router, self.link = router, router.new_link()
        self.name = f"{settings.lab}-{self.link}"
        self.directory = Path(settings.directory, id)
        self.addresses: set[str] = set()
        self.directory.mkdir()
        router.connect(self.name, self.link, host_network(None))
        enter = ["nsenter", f"--net=/run/netns/{self.name}"]
        enter += ["unshare", "--mount", "--uts", "--pid", "--kill-child", "sh"]
        arguments = [settings.efs_image, str(self.directory), id]
        self.process = spawn([*enter, SHELL / "serve-efs.sh", *arguments], self.directory / "log")

    def check(self) -> None:
        if self.process.returncode is None and self.process.poll() is not None:
            raise RuntimeError(f"the NFS server ended:\n{(self.directory / 'log').read_text()}")

    def set_addresses(self, addresses: set[str]) -> None:
        """Those of the mount targets."""
        for address in self.addresses - addresses:
            self.router.sh(f"ip route delete {address}/32 dev {self.link} || true")
        for address in addresses - self.addresses:
            sh(f"ip -n {self.name} address replace {address}/32 dev eth0")
            self.router.route(address, self.link)
        self.addresses = addresses

    def destroy(self) -> None:
        self.process.kill()
        self.process.wait()
        self.router.remove_link(self.link)
        sh(f"ip netns delete {self.name}")
        shutil.rmtree(self.directory)
