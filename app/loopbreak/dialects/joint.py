"""Where a later attempt's text meets the text that the client already has."""

from __future__ import annotations

from loopbreak.dialects.think import TAGS, ThinkSplitter, split_think


class Joint:
    """Turns raw text into what goes on in one text part of the client's.

    A part has one think block, at its start. So later inline reasoning goes into it while it is open or still
    to come, and is left out after that.
    """

    def __init__(self) -> None:
        self.skip = 0
        """This many characters of answer text are still to be left out."""
        self.lead = ""
        """This text comes before the first character that is not left out."""
        self.begin("")

    def begin(self, sent: str) -> None:
        """Starts on a part, of which the client has `sent`."""
        self._splitter, self._empty = ThinkSplitter(), not sent.strip()
        closer = TAGS.get(split_think(sent)[2], "")
        begun = max((size for size in range(len(closer)) if sent.endswith(closer[:size])), default=0)
        self._closer = "" if closer in sent else closer[begun:]
        self._thinking = bool(self._closer) and not begun

    def feed(self, raw: str, *, last: bool = False) -> str:
        """Returns what to send for raw text. With `last`, the part ends and gets what was kept back."""
        parts = []
        for channel, text in self._splitter.feed(raw) + (self._splitter.flush() if last else []):
            if channel == "content":
                text, self.skip = text[self.skip :], max(0, self.skip - len(text))
                if text:
                    parts.append(self.say(self.lead + text))
                    self.lead = ""
            elif self._empty:
                self._closer, self._thinking, self._empty = TAGS[self._splitter.opener], True, False
                parts += [self._splitter.opener, text]
            elif self._thinking:
                parts.append(text)
        return "".join(parts) + (self.say("") if last else "")

    def say(self, text: str) -> str:
        """Returns this answer text, after the end of any think block that is open."""
        closer, self._closer = self._closer, ""
        self._thinking = self._empty = False
        return closer + text
