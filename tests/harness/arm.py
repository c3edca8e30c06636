"""The simulated ARM under its real name, over TLS, within a seal."""

import subprocess
from pathlib import Path
from typing import Any

from harness.seal import CLOUD_ADDRESS, Seal
from harness.simulator import Simulator

ARM_HOST = "management.azure.com"


class SealedArm(Simulator):
    """A simulator whose ARM is at `CLOUD_ADDRESS`. Clients must trust `certificate`."""

    def __init__(self, seal: Seal, folder: Path, config: dict[str, Any] | None = None, **settings: Any) -> None:
        self._cloud = seal.cloud
        self.certificate, key = folder / "arm.crt", folder / "arm.key"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        names = f"-subj /CN={ARM_HOST} -addext subjectAltName=DNS:{ARM_HOST} -addext basicConstraints=CA:FALSE"
        command = [*request.split(), *names.split(), "-out", str(self.certificate), "-keyout", str(key)]
        subprocess.run(command, check=True, capture_output=True)
        tls = {"arm_tls_listen": f"{CLOUD_ADDRESS}:443", "tls_cert": self.certificate, "tls_key": key}
        super().__init__(folder, config, prefix=seal.cloud.prefix, **tls, **settings)

    def control(self, method: str, path: str, body: Any = None) -> Any:
        with self._cloud.entered():
            return super().control(method, path, body)
