"""Opens stored edits that name a session and list no history, so that any of its sub-agents could find them.

The event of such an edit has an excerpt of the history that it was made in, and that is the proof.
"""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.events.archive import Archive
from loopbreak.events.excerpt import is_excerpt_of
from loopbreak.journal.history import History
from loopbreak.journal.records import Entry
from loopbreak.journal.storage import Journal


async def settle_unproven(
    history: History, journal: Journal, archive: Archive, secrets: Sequence[str]
) -> None:
    """Stores the answer under each message's own anchor, so it is worked out once. Raises StoreError."""
    for index, entry in list(history.unproven.items()):
        event = await archive.find(next((record.event for record in entry.records if record.event), ""))
        excerpt = (await archive.contexts([event]))[0] if event else None
        asked = history.messages[: index + (history.messages[index].role != "assistant")]
        anchors = history.anchors.for_message(index)
        if excerpt and is_excerpt_of(excerpt, asked, secrets):
            history.take([(anchors[0], index, entry)])
            await journal.replace([(anchors, history.stamped(history.entries[index], index))])
        elif index < history.last:  # The last message may still get a note of its own.
            await journal.replace([(anchors[:1], Entry())])
