"""How kinds of model server differ in what they refuse and in how they stop."""

import json
from dataclasses import dataclass, field
from urllib.parse import unquote


@dataclass
class ServerKind:
    header: str = ""
    """Its `Server` header."""
    takes: tuple = ()
    """Fields that it takes although the API's owner refuses them."""
    refuses: dict = field(default_factory=dict)
    """By model, the error for each field that it does not take."""
    in_200: str = ""
    """A refusal has the status 200, as OpenRouter's can: inside the `stream`, or always as `json`."""
    context: int = 0
    """As SGLang, it refuses a prompt and a token limit that add up to more."""
    job_route: str = ""
    """As llama.cpp, it generates for an `X-Conversation-Id` until a DELETE of this, with the id after it."""
    jobs: set = field(default_factory=set)
    """The conversations and the `rid`s that it is generating for."""

    def problem(self, asked):
        body = asked.json
        for name, error in self.refuses.get(body.get("model"), {}).items():
            if name in body:
                return error
        prompt = len(json.dumps(body.get("messages"))) // 4
        if self.context and prompt + body.get("max_tokens", 0) > self.context:
            return "Requested token count exceeds the model's maximum context length."
        if body.get("rid") in self.jobs:
            return f"Duplicate request ID detected: {body['rid']}"
        self.jobs.update(filter(None, [body.get("rid"), asked.headers.get("x-conversation-id")]))
        return None

    def stop_job(self, asked):
        """The status of a DELETE."""
        if not (self.job_route and asked.path.startswith(self.job_route)):
            return 404
        self.jobs.discard(unquote(asked.path.removeprefix(self.job_route)))
        return 204
