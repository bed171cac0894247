"""What the journal keeps of a response, so that later requests get the same edits."""

from __future__ import annotations

from dataclasses import dataclass, replace

from loopbreak.dialects.base import Reply
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import KeepHalt, Save
from loopbreak.exchange.context import Context
from loopbreak.exchange.interventions import Interventions
from loopbreak.exchange.response import Response
from loopbreak.journal.records import Entry, Halt, Looped, Record
from loopbreak.policy import notes
from loopbreak.policy.endings import Stop


def keep_halt(context: Context, stop: Stop, record: Record) -> None:
    """Has an error ending written before it is sent. A spent budget refuses a resend by itself."""
    if stop.error is None or stop.error == "budget_exceeded":
        return
    if key := next(iter(context.history.halt_keys()), ""):
        halt = Halt(stop.error, context.clock(), record.rule, record.event, stop.reason)
        context.commands.append(KeepHalt(key, halt))


@dataclass(frozen=True, slots=True)
class Keeping:
    context: Context
    interventions: Interventions
    attempt: Attempt
    """The one that the response ends with."""
    response: Response

    def save(self) -> Save:
        context, history, interventions = self.context, self.context.history, self.interventions
        replies, retries, stops = self.attempt.replies(), interventions.retries, interventions.stops
        delivered = {choice: self.response.delivered(choice) for choice in replies}
        entries = {choice: self._entry(choice, reply) for choice, reply in replies.items()}
        anchors = {at: history.anchors.for_reply(reply) for at, reply in delivered.items()}
        keyed = [
            (anchors[at], history.stamped(entry, len(history.messages), delivered[at]))
            for at, entry in entries.items()
            if entry.records
        ]
        # Only a random call id tells a reply from another in the same words.
        weak = [key for keys in anchors.values() for key in keys if not key.startswith("r:")]
        stale, asked = weak if history.asked_before else (), history.asked_key() if weak and keyed else ""
        chain = link = None
        if (
            context.request.linkable or (context.request.stored and (retries.count or stops))
        ) and self.response.id:
            if retries.count or stops:
                upstream_id = "" if stops else self.attempt.reader.id
                link = context.request.link(retries.changes(), upstream_id, entries[0].rewrite)
            chain = self.response.id, history.chain_with(delivered[0], context.info.conversation, link)
        records, now = interventions.records, context.clock()
        unmended = any(record.unmended for record in records)
        looped = (
            dict.fromkeys(history.looped_keys(), Looped(now, unmended)) if interventions.cut_a_loop else {}
        )
        return Save(keyed, list(delivered.values()), chain, interventions.lessons, looped, stale, asked)

    def _entry(self, choice: int, reply: Reply) -> Entry:
        interventions, request = self.interventions, self.context.request
        retries, stop, answer = interventions.retries, interventions.stops.get(choice), interventions.answer
        if interventions.stops and not stop:
            return Entry()  # One of several choices, and not one that looped.
        entry = Entry(
            interventions.records,
            prior_note=retries.prior_note,
            next_note=interventions.next_note,
            route=retries.route if retries.count else None,
        )
        # With no hidden turn, a whole reply is just what the model should see again.
        if stop or (retries.count and (self.response.streamed or retries.hidden)):
            said = stop.said if stop else answer.own_turn(reply.message)
            if stop and retries.count and not stop.usable:
                said = replace(said, reasoning="")  # It may be signed for a prompt that is not kept.
            said = said if request.only_prefill else notes.visible(self.context.profile, said)
            joined = self.response.streamed and (bool(retries.count) if stop else self.response.joined)
            entry.dialect, entry.before = self.context.history.dialect, retries.hidden
            entry.rewrite = request.rewrite(reply, said, joined=joined)
            in_two_turns = not stop and retries.ask.method == "continue"
            entry.said = answer.joined(reply).text if in_two_turns else said.text, said.reasoning
        return entry
