"""Keeps a response's bytes, for SDKs that drop the fields which they do not know."""

import json

import httpx


class Tap(httpx.HTTPTransport):
    body = b""

    def handle_request(self, request):
        response = super().handle_request(request)
        self.body = response.read()
        return httpx.Response(response.status_code, headers=response.headers, content=self.body)

    @property
    def info(self):
        """The `loopbreak` object of the last line."""
        return json.loads(self.body.strip().splitlines()[-1].removeprefix(b"data: ")).get("loopbreak")
