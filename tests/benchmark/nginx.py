"""The baseline: one nginx worker that returns a fixed reply from memory, and logs nothing."""

import socket

from benchmark.probes import SERVER_CORE, pinned
from harness.http import Client
from harness.process import Process

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off;
  server_tokens off;
  keepalive_requests 1000000000;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server {{
    listen {address} backlog=4096;
    default_type '{content_type}';
    add_header X-Imds-Broker-Reason ok;
    return 200 '{body}';
  }}
}}
"""


class Nginx(Process):
    def __init__(self, folder, reply):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        self.url = f"http://{address}"
        configuration = folder / "nginx.conf"
        configuration.write_text(
            CONFIGURATION.format(address=address, content_type=reply.headers["Content-Type"], body=reply.text)
        )
        command = [*pinned(SERVER_CORE), "nginx", "-e", "stderr", "-p", folder, "-c", configuration]
        super().__init__(command, folder, name="nginx")
        try:
            # It writes this file once it listens.
            self.wait_until((folder / "nginx.pid").exists, "it listened")
            assert Client(address).token().body == reply.body
        except BaseException:
            self.kill()
            raise
