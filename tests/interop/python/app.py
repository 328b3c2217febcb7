"""A service on py-eureka-client. Usage: app.py NAME PORT EUREKA_URL"""

import json
import signal
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from py_eureka_client import eureka_client

NAME, PORT, EUREKA_URL = sys.argv[1], int(sys.argv[2]), sys.argv[3]


def instances(service: str) -> list[dict[str, object]]:
    application = client.applications.get_application(service.upper())
    return [
        {"host": it.hostName, "port": it.port.port, "metadata": it.metadata}
        for it in application.up_instances
    ]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        match self.path.split("/"):
            case ["", "call", service]:
                body = eureka_client.do_service(service, "/hello")
            case ["", "instances", service]:
                body = json.dumps(instances(service))
            case _:
                body = f"Hello from {NAME}"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())


server = HTTPServer(("127.0.0.1", PORT), Handler)
client = eureka_client.init(
    eureka_server=EUREKA_URL,
    app_name=NAME,
    instance_host="127.0.0.1",
    instance_ip="127.0.0.1",
    instance_port=PORT,
    renewal_interval_in_secs=1,
    metadata={"language": "python"},
)
# A shell starts its background jobs with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    server.serve_forever()
except KeyboardInterrupt:
    eureka_client.stop()
