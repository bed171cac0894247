"""A response that the upstream writes in the background. Its usage comes only when the client fetches it."""

from __future__ import annotations

import msgspec


class BackgroundResponse(msgspec.Struct):
    """Says who pays for a response that has begun. It is stored as JSON until its usage is known."""

    id: str
    request: str
    """This is our id for the request that began it."""
    tenant: str
    conversation: str
    upstream: str
    model: str
    tier: str
    held: dict[str, float] = {}
    """The budgets were charged this estimate, which the usage replaces."""
    accounts: list[str] = []
    trail: str = ""
    """With no session, the conversation's total is at this key."""
    is_priced: bool = False
