"""Sends and reads events with the CloudEvents SDK. Usage: events.py SEND_URL READ_URL

It sends each kind of event in both modes, and checks that it reads the same. Then it
waits for a `greeting`, and answers the service `rust`.
"""

import sys
from collections.abc import Iterator

import httpx
from cloudevents.core.base import BaseCloudEvent
from cloudevents.core.bindings.http import (
    HTTPMessage,
    to_binary_event,
    to_structured_event,
)
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

SEND_URL, READ_URL = sys.argv[1:]
SAMPLES = [
    ("application/json", {"name": "Zoë", "big": 2**70, "none": None}),
    ("text/plain", "two\nlines"),
    ("application/octet-stream", bytes(range(256))),
    (None, {"implied": "json"}),
]
client = httpx.Client(trust_env=False, timeout=60)


def send(message: HTTPMessage, **target: str) -> int:
    reply = client.post(
        f"{SEND_URL}/events",
        params=target,
        headers=message.headers,
        content=message.body,
    )
    return reply.raise_for_status().json()["subscribers"]


def read(response: httpx.Response) -> Iterator[BaseCloudEvent]:
    for line in response.raise_for_status().iter_lines():
        if line.startswith("data: "):
            yield JSONFormat().read(None, line.removeprefix("data: "))


wanted = {"service": "python", "type": ["sample", "greeting"]}
with client.stream("GET", f"{READ_URL}/events", params=wanted) as stream:
    events = read(stream)
    for encode in (to_structured_event, to_binary_event):
        for content_type, data in SAMPLES:
            attributes = {"type": "sample", "source": "/python", "subject": 'é "50%"'}
            if content_type:
                attributes["datacontenttype"] = content_type
            sent = CloudEvent({**attributes, "colour": "green"}, data)
            assert send(encode(sent)) == 2
            got = next(events)
            expected = {**sent.get_attributes(), "mustersender": "anonymous"}
            assert got.get_attributes() == expected, got.get_attributes()
            assert got.get_data() == data, got.get_data()

    greeting = next(events)
    assert greeting.get_time() is not None
    answer = CloudEvent({"type": "answer", "source": "/python"}, greeting.get_data())
    assert send(to_structured_event(answer), service="rust") == 1
