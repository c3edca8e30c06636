"""A running `imds-broker sidecar`."""

from harness.broker import JWT, as_flags
from harness.http import Client
from harness.process import Process, binary, json_lines


class Sidecar(Process):
    """Starts a sidecar with these arguments and waits until it listens. The rest is as for `Broker`."""

    def __init__(self, folder, upstream, *arguments, prefix=(), env=None, listen="127.0.0.1:0"):
        flags = as_flags({"upstream": upstream, "listen": listen, "log_format": "json"})
        super().__init__([*prefix, binary(), "sidecar", *flags, *arguments], folder, name="sidecar", env=env)
        try:
            self.address = self.wait_until(self._listening, "it listened")
        except BaseException:
            self.kill()
            raise
        self.client = Client(self.address)

    def __exit__(self, *_):
        super().__exit__()
        assert not JWT.search(self.stdout + self.stderr), "the sidecar wrote a token to its logs"

    def _listening(self):
        records = (record | record.get("fields", {}) for record in json_lines(self.stderr))
        return next((record["listen"] for record in records if record.get("message") == "listening"), None)
