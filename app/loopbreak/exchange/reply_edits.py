"""What the journal keeps of a response, so that later requests get the same edits."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.context import Context
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.retries import Retries
from loopbreak.journal.records import Entry, Looped, StoredResponse
from loopbreak.journal.storage import ReplyEdits
from loopbreak.policy import notes


def reply_edits(context: Context, attempt: Attempt, retries: Retries, incidents: Incidents) -> ReplyEdits:
    """Returns what is to be written of a response that ends with this attempt."""
    history, request, response = context.history, context.request, attempt.response
    delivered = {choice: response.delivered(choice) for choice in attempt.watch.choices}
    entries = {choice: _entry(context, attempt, retries, incidents, choice) for choice in delivered}
    anchors = {at: history.anchors.for_reply(reply) for at, reply in delivered.items()}
    keyed = [
        (anchors[at], history.stamped(entry, len(history.messages), delivered[at]))
        for at, entry in entries.items()
        if entry.records
    ]
    # Only a random call id tells a reply from another in the same words.
    weak = [key for keys in anchors.values() for key in keys if not key.startswith("r:")]
    stale, asked = weak if history.asked_before else (), history.asked_key() if weak and keyed else ""
    chain, stored, is_changed = None, None, bool(retries.count or incidents.stops)
    if (request.linkable or (request.stored and is_changed)) and response.id:
        upstream_id = "" if incidents.stops else attempt.reader.id
        link = request.link(retries.changes(), upstream_id, entries[0].rewrite) if is_changed else None
        new = history.chain_with(delivered[0], context.info.conversation, link)
        chain = response.id, replace(new, needs_link=is_changed and not _goes_on_upstream(attempt))
        stored = _stored(context, attempt, incidents) if is_changed and not request.background else None
    last_loop = Looped(context.clock.date(), any(record.unmended for record in incidents.records))
    looped = dict.fromkeys(history.looped_keys(), last_loop) if incidents.cut_a_loop else {}
    return ReplyEdits(keyed, list(delivered.values()), chain, incidents.lessons, looped, stale, asked, stored)


def _goes_on_upstream(attempt: Attempt) -> bool:
    """Tells whether the upstream has a finished turn under the client's id, with no call left open."""
    is_same = attempt.finished and attempt.reader.id == attempt.response.id
    return is_same and not attempt.reader.reply().message.calls


def _stored(context: Context, attempt: Attempt, incidents: Incidents) -> StoredResponse | None:
    """Returns nothing if the client gets an HTTP error, and so no id."""
    if not ((ending := attempt.response.last_bytes) and attempt.reader.id):
        return None
    own, given = attempt.reader.reply().message, attempt.response.delivered(0)
    is_its_own = not incidents.stops and (own.text, own.calls) == (given.text, given.calls)
    # A halt may fall back on an attempt before the last.
    readers = sorted(attempt.readers, key=lambda each: each[1] is attempt.reader)
    attempts = [(upstream, reader.id) for upstream, reader in readers if reader.id]
    return StoredResponse(attempts, context.request.outcome(ending, with_output=not is_its_own))


def _entry(context: Context, attempt: Attempt, retries: Retries, incidents: Incidents, choice: int) -> Entry:
    request, response, answer = context.request, attempt.response, attempt.answer
    reply, stop = attempt.reader.reply(choice), incidents.stops.get(choice)
    if incidents.stops and not stop:
        return Entry()  # It is one of several choices, and not one that looped.
    entry = Entry(
        incidents.records,
        prior_note=retries.prior_note,
        next_note=incidents.next_note,
        fold=[*retries.fold],
        route=retries.route if retries.count else None,
    )
    # With no hidden turn, a whole reply is just what the model should see again.
    if stop or (retries.count and (response.streamed or retries.hidden)):
        said = stop.said if stop else answer.own_turn(reply.message)
        if stop and retries.count and not stop.usable:
            said = replace(said, reasoning="")  # It may be signed for a prompt that is not kept.
        said = said if request.only_prefill else notes.visible(context.profile, said)
        joined = response.streamed and (bool(retries.count) if stop else response.joined)
        entry.dialect, entry.before = context.history.dialect, retries.hidden
        entry.rewrite = request.rewrite(reply, said, joined=joined)
        in_two_turns = not stop and retries.ask.method == "continue"
        entry.said = answer.joined(reply).text if in_two_turns else said.text, said.reasoning
    return entry
