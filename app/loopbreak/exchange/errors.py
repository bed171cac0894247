"""An HTTP error of our own, and the list of headers that it and every response carry."""

from __future__ import annotations

from loopbreak.dialects.base import Json

Headers = list[tuple[bytes, bytes]]


def without(headers: Headers, *names: bytes) -> Headers:
    return [pair for pair in headers if pair[0] not in names]


class ProxyError(Exception):
    """Becomes an HTTP error or an error event. Its message is for the caller, and holds no secret."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        headers: Headers | None = None,
        info: Json | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.headers, self.info = list(headers or ()), info

    @property
    def reason(self) -> str:
        """Returns the message as our own log has it."""
        return self.message.removeprefix("loopbreak: ")


def final_error(code: str, message: str, info: Json | None = None) -> ProxyError:
    """Returns an error that the SDKs do not retry."""
    return ProxyError(400, code, message, headers=[(b"x-should-retry", b"false")], info=info)
