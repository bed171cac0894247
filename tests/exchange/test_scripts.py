"""Each script is what happens to one request, with what the exchange must do and then wait for."""

import json

import pytest

from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Head
from loopbreak.journal.records import Entry, Halt, Record, Route, Ruling
from tests.exchange.fakes import (
    Claim,
    Consult,
    Finish,
    Hangup,
    KeepHalt,
    Probe,
    Refer,
    Refuse,
    Respond,
    Retract,
    Save,
    Send,
    Settle,
    Write,
)
from tests.exchange.script import (
    ADVISING,
    BEGIN,
    CLIENT_LEAVES,
    DONE,
    ENDED,
    HELLO,
    JUDGING,
    NOTING,
    PROBING,
    READING,
    SAVING,
    SENDING,
    STOP_BY_OPERATOR,
    TICK,
    Script,
)
from tests.support.formats.chat import chunk, whole
from tests.support.judge import CIRCLING
from tests.support.upstream import LOOP, Say

STREAM = Head(200, [(b"content-type", b"text/event-stream")])
BODY = Head(200, [(b"content-type", b"application/json")])
REJECTED = Head(400, error=b"{}")
TEXT, LOOPING = chunk({"role": "assistant", "content": "Hi."}), chunk({"content": LOOP})
CALL = chunk({"tool_calls": [{"index": 0, "id": "c9", "function": {"name": "status", "arguments": "{}"}}]})
BLANK = chunk({"content": "\n"})
STOP, LAST = chunk({}, "stop"), b"data: [DONE]\n\n"
BROKE = ProxyError(502, "upstream_broken", "It broke.")
SILENT = ProxyError(504, "upstream_timeout", "It was silent.")
PLAN = "The plan:\n"
NO_RETRIES = {"retry": {"budget": 0}}
HASTY = {"rules": {"reasoning_budget": {"action": "block", "max_seconds": 5}}}


def stuck(times):
    """A history in which one call has had one result this many times."""
    call = {"type": "function", "function": {"name": "status", "arguments": "{}"}}
    steps = (
        [
            {"role": "assistant", "tool_calls": [call | {"id": f"c{n}"}]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": "no such job"},
        ]
        for n in range(times)
    )
    return HELLO + [message for step in steps for message in step]


def body_of(say):
    return json.dumps(whole(say, None, {})).encode()


def sending(**options):
    return Script(**options).then(BEGIN, SENDING, Send(None))


def reading(**options):
    return sending(**options).then(STREAM, READING, Respond)


def retrying(start=PLAN, loop=LOOPING, **options):
    """The client has the start of an answer that then looped."""
    play = reading(**options).then(chunk({"content": start}), READING, Write)
    return play.then(loop, PROBING, Hangup("cut"), Write, Probe)


def resumed(**options):
    return retrying(**options).then(True, SENDING, Send).then(STREAM, READING)


def noted(times=3, **options):
    script = Script(stuck(times), **options).then(BEGIN, ADVISING, Consult).then("", NOTING, Claim)
    return script.then(script.last.entry, SENDING, Send)


def withholding(**options):
    """The reply is complete, and is the looping call once more."""
    return noted(6, **options).then(STREAM, READING, Respond).then(CALL + STOP, READING)


def passed():
    return reading().then(TEXT + STOP, READING, Write(TEXT + STOP))


def relaying():
    return passed().then(LAST, READING, Write(LAST))


SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


# Healthy traffic


@script
def a_healthy_stream_passes_as_it_came():
    play = relaying().then(b": more\n", READING, Write(b": more\n")).then(ENDED, DONE, Finish())
    assert (play.sent, play.reports) == (TEXT + STOP + LAST + b": more\n", ["answered"])


@script
def a_frame_is_released_only_when_it_is_complete():
    reading().then(TEXT[:9], READING).then(TEXT[9:] + TEXT, READING, Write(TEXT * 2))


@script
def a_call_holds_all_behind_it_until_the_reply_is_judged():
    play = reading().then(CALL + TEXT, READING).after(14).then(TICK, READING)
    play.after(1).then(TICK, READING, Write).then(TICK, READING)
    assert b'"delta":{}' in play.sent
    play.then(STOP, READING, Write(CALL + TEXT + STOP))


@script
def a_reply_is_still_watched_after_a_finish_reason():
    passed().then(TEXT, READING, Write(TEXT)).then(STOP + LOOPING, PROBING, Hangup, Write, Probe)
    passed().then(LAST[:-1], READING).then(TICK, READING, Write(LAST[:-1]))
    passed().then(
        BROKE,
        DONE,
        Hangup,
    )
    passed().then(STOP_BY_OPERATOR, DONE, Hangup("complete"), Finish())


@script
def watch_mode_holds_nothing_and_only_records():
    play = reading(settings={"mode": "watch"}).then(CALL, READING, Write(CALL))
    play.then(LOOPING, READING, Write(LOOPING))
    play.then(STOP, SAVING, Save).then(True, READING, Write(STOP))
    assert play.outcomes == [("observe", "unknown")]


@script
def watch_mode_asks_for_no_advice_and_edits_nothing():
    play = Script(stuck(3), settings={"mode": "watch"}).then(BEGIN, NOTING, Claim)
    play.then(play.last.entry, SENDING, Send(None))


@script
def a_stream_with_no_ending_is_let_go():
    reading().then(CALL + b"data: {", READING).then(ENDED, DONE, Finish(CALL + b"data: {"))


@script
def a_healthy_whole_reply_passes_as_it_came():
    body = body_of(Say("Hi."))
    play = sending(stream=False).then(BODY, READING).then(body[:9], READING).then(TICK, READING)
    play.then(body[9:], READING).then(ENDED, DONE, Respond, Finish(body))
    assert (b"content-length", b"%d" % len(body)) in play.calls[0].headers


@script
def what_cannot_be_read_is_passed_on():
    play = sending(stream=False).then(BODY, READING).then(b"{}", READING)
    assert play.then(ENDED, DONE, Respond, Finish(b"{}")).counts == [("uninspected", "unreadable_reply")]
    packed = Head(200, [(b"content-encoding", b"compress")])
    sending().then(packed, READING, Respond(200, packed.headers))


@script
def an_error_is_relayed():
    sending().then(Head(429, error=b"slow"), READING, Respond(429, []), Write(b"slow")).then(
        ENDED, DONE, Finish()
    )


# Loops in a reply


@script
def a_resume_is_saved_before_its_ending_is_released():
    play = retrying().then(TICK, PROBING).after(15).then(TICK, PROBING, Write)
    play.then(True, SENDING, Send)
    play.after(15).then(TICK, SENDING, Write).then(STREAM, READING).then(TEXT, READING)
    play.then(STOP, READING).then(LAST, READING).then(ENDED, SAVING, Hangup("complete"), Save)
    assert len(play.last.edits.entries[0][1].before) == 2 and b'"stop"' not in play.sent
    play.then(TICK, SAVING).then(STOP_BY_OPERATOR, SAVING).then(True, DONE, Finish)
    assert play.outcomes == [("resume", "recovered")] and play.sent.endswith(LAST)


@script
def a_whole_reply_is_retried_the_same_way_and_only_the_last_attempt_is_sent():
    play = sending(stream=False).then(BODY, READING).then(body_of(Say(LOOP)), READING)
    play.then(ENDED, PROBING, Hangup("cut"), Probe).after(15).then(TICK, PROBING)
    play.then(True, SENDING, Send).then(BODY, READING).then(body_of(Say("Hi.")), READING)
    play.then(ENDED, SAVING, Hangup("complete"), Save).then(True, DONE, Respond, Finish)
    assert json.loads(play.sent)["choices"][0]["message"]["content"] == "Hi."


@script
def a_halt_is_counted_and_can_be_an_error():
    play = sending(stream=False, settings={"halt": "error"})
    play.context.can_edit = False
    play.then(BODY, READING).then(body_of(Say(LOOP)), READING).then(ENDED, SAVING, Hangup, KeepHalt, Save)
    assert play.then(True, DONE, Refuse).last.error.code == "loop_detected"


@script
def with_no_retries_a_cut_ends_the_response():
    play = reading(settings=NO_RETRIES).then(LOOPING, SAVING, Hangup("cut"), Save)
    assert play.last.edits.entries[0][1].next_note
    assert play.then(True, DONE, Finish).outcomes == [("cut", "halted")]


@script
def reasoning_that_takes_too_long_is_cut_by_the_clock():
    thought = chunk({"reasoning_content": "Let me think."})
    for settings, state, last in ((HASTY, PROBING, Probe), (HASTY | NO_RETRIES, SAVING, Save)):
        play = reading(settings=settings).then(thought, READING, Write).then(TICK, READING)
        play.after(6).then(TICK, state, Hangup("cut"), last)


@script
def one_looping_choice_of_several_is_dropped():
    play = reading(n=2).then(LOOPING, READING, Write).then(LOOPING, READING)
    play.then(chunk({"content": "Hi."}, "stop", index=1), SAVING, Hangup("complete"), Save)
    assert len(play.last.edits.entries) == 1


@script
def a_stream_that_fails_after_a_choice_was_dropped_gets_no_ending_of_ours():
    error = b'data: {"error": {"message": "overloaded"}}\n\n'
    for happened, kind in ((ENDED, Finish()), (error, Write(error))):
        play = reading(n=2).then(LOOPING, READING, Write).then(happened, SAVING, Save)
        assert play.play(True) == [kind] and LAST not in play.sent


@script
def a_held_json_value_is_delivered_if_only_what_follows_it_loops():
    play = reading(response_format={"type": "json_object"}, settings={"hold": "reply"})
    play.then(chunk({"content": '{"a": 1}' + " \n" * 9000}), SAVING, Hangup, Save)
    assert (
        json.loads(play.then(True, DONE, Finish).sent[6:].partition(b"\n")[0])["choices"][0]["delta"][
            "content"
        ]
        == '{"a": 1}'
    )


@script
def a_retry_with_no_answer_is_made_again_however_the_wait_for_usage_ends():
    for happened in (ENDED, BROKE, TICK, b": " + b"x" * 900 + b"\n\n"):
        play = resumed(limits={"held": 1000}).then(BLANK + STOP, READING).after(3)
        play.then(happened, SENDING, Hangup("cut"), Send)
    resumed().then(STOP[:-2], READING).then(ENDED, SENDING, Hangup("cut"), Send)


@script
def a_retry_that_cannot_mend_an_open_fence_is_never_sent():
    prose = chunk({"content": "I am sorry about that, it went wrong.\n" + " ".join(map(str, range(9, 200)))})
    play = resumed(start="```python\n", loop=chunk({"content": "total = total + 1\n" * 400}))
    play.then(prose, SAVING, Hangup("cut"), Save).then(True, DONE, Finish)
    assert b"sorry" not in play.sent and b'"finish_reason":"length"' in play.sent


@script
def an_extra_call_that_fails_leaves_the_ending_that_the_reply_had():
    thought = chunk({"reasoning_content": " ".join(f"step {n * n}" for n in range(200))}, "length")
    for opened in (False, True):
        play = reading().then(thought, READING).then(ENDED, PROBING, Hangup, Probe)
        play.then(True, SENDING, Send)
        if opened:
            play.then(STREAM, READING)
        play.then(BROKE, SAVING, Hangup("refused"), Save).then(True, DONE, Finish)
        assert b'"finish_reason":"length"' in play.sent and b"error" not in play.sent


# Streaming on behalf of a client that does not


def rebuilding(**options):
    play = Script(stream=False, settings={"stream_upstream": "always"}, **options)
    return play.then(BEGIN, SENDING, Send).then(STREAM, READING)


@script
def a_stream_is_built_into_a_whole_reply_however_the_wait_for_usage_ends():
    for happened in (ENDED, BROKE, TICK):
        play = rebuilding().then(TEXT + STOP, READING).after(30)
        play.then(happened, DONE, Hangup("complete"), Respond, Finish)
        assert json.loads(play.sent)["choices"][0]["message"]["content"] == "Hi."


@script
def a_stream_that_cannot_be_held_is_asked_for_again_as_the_client_did():
    rebuilding(limits={"held": 9}).then(TEXT, SENDING, Hangup("abandoned"), Send(None))
    play = rebuilding(limits={"event": 400}).then(TEXT + STOP, READING)
    play.then(b"x" * 401, SENDING, Hangup("abandoned"), Send(None))


@script
def a_stream_that_breaks_is_an_error_for_a_client_that_wanted_a_whole_reply():
    for happened in (ENDED, BROKE):
        play = rebuilding().then(TEXT, READING).then(happened, DONE, Hangup, Refuse)
        assert play.last.error.status == 502


# Loops in the history


@script
def a_note_is_written_before_it_is_sent():
    assert b"[loopbreak]" in noted().last.body


@script
def a_note_that_was_not_written_is_not_sent():
    play = Script(stuck(3)).then(BEGIN, ADVISING, Consult).then("", NOTING, Claim)
    assert play.then(None, SENDING, Send(None)).reports == []


@script
def of_twin_requests_only_the_first_reports_its_note():
    play = Script(stuck(3)).then(BEGIN, ADVISING, Consult).then("", NOTING, Claim)
    play.then(Entry([Record("tool_loop", "advise", 0)], note="Theirs."), SENDING, Send)
    assert b"Theirs." in play.last.body and play.reports == []


@script
def a_looping_call_is_withheld_however_the_wait_for_usage_ends():
    for happened in (ENDED, BROKE, TICK, b": " + b"x" * 900 + b"\n\n"):
        play = withholding(limits={"held": 1000}).then(TICK, READING).after(3)
        play.then(happened, PROBING, Hangup("cut"), Probe).then(True, ADVISING, Consult)
        play.then("A tip.", SENDING, Send)
        assert b"A tip." in play.last.body and b"Not executed" in play.last.body and play.sent == b""


@script
def a_good_reply_is_delivered_however_the_wait_for_usage_ends():
    for happened in (ENDED, BROKE, TICK, b": " + b"x" * 900 + b"\n\n"):
        play = resumed(limits={"held": 1000}).then(TEXT + STOP, READING).after(3)
        play.then(happened, SAVING, Hangup("complete"), Save).then(True, DONE, Finish)
        assert play.outcomes == [("resume", "recovered")]


@script
def a_resent_request_is_refused_only_with_a_session_or_a_history():
    for options, refused in (({"session": "s"}, True), ({"messages": stuck(1)}, True), ({}, False)):
        play = Script(**options)
        play.history.halts = {
            len(play.history.messages) - 1: Halt("loop_detected", play.now - 59, "tool_loop", "e", "Why.")
        }
        play.then(BEGIN, DONE, Refuse) if refused else play.then(BEGIN, SENDING, Send(None))


# An upstream that rejects or fails


@script
def a_rejected_edit_is_left_out_once_and_retracted_if_that_helps():
    noted().then(REJECTED, SENDING, Hangup("refused"), Send(None)).then(STREAM, READING, Retract, Respond)
    noted().then(REJECTED, SENDING, Hangup("refused"), Send(None)).then(
        REJECTED, DONE, Hangup("refused"), Respond, Finish(b"{}")
    )


@script
def a_rejected_retry_goes_without_its_extras_and_then_halts():
    play = retrying().then(True, SENDING, Send)
    assert b"penalty" in play.last.body
    assert b"penalty" not in play.then(REJECTED, SENDING, Hangup("refused"), Send).last.body
    assert not play.then(REJECTED, SAVING, Hangup("refused"), Save).last.edits.entries[0][1].before
    assert play.then(True, DONE, Finish).outcomes == [("halt", "halted")]


@script
def a_retry_that_could_not_be_written_is_not_made():
    play = reading().then(chunk({"content": PLAN}), READING, Write)
    play.outside.writable = False
    play.then(LOOPING, SAVING, Hangup("cut"), Write, Save)
    assert play.then(False, DONE, Finish).outcomes == [("halt", "halted")]


@script
def a_retry_that_fails_is_an_error_event():
    for happened, code in ((Head(429), "retry_failed"), (BROKE, "upstream_broken")):
        play = retrying().then(True, SENDING, Send)
        play.then(happened, DONE, Hangup("failed"), Finish)
        assert code.encode() in play.last.data and ("upstream_errors", code) in play.counts
        assert play.outcomes == [("resume", "unknown")]


@script
def a_fallback_that_cannot_be_reached_gives_way():
    play = Script(stuck(1))
    route = Route("big", play.now + 1)
    play.history.entries[1] = Entry(route=route)
    assert play.then(BEGIN, SENDING, Send).last.route == route
    play.then(BROKE, SENDING, Hangup, Send(None)).then(BROKE, DONE, Hangup, Refuse(BROKE))


@script
def a_break_reaches_the_client_as_a_break():
    reading().then(CALL + b"da", READING).then(BROKE, DONE, Hangup, Write(CALL + b"da"))
    relaying().then(
        BROKE,
        DONE,
        Hangup,
    )
    sending(stream=False).then(BODY, READING).then(BROKE, DONE, Hangup, Refuse(BROKE))


@script
def a_silence_is_an_error_event_unless_the_reply_is_complete():
    play = reading().then(CALL, READING).then(SILENT, DONE, Hangup, Finish)
    assert b"upstream_timeout" in play.sent and b"status" not in play.sent
    relaying().then(SILENT, DONE, Hangup("complete"), Finish())


@script
def a_reply_over_a_limit_passes_unread_or_fails():
    reading(limits={"reply": 2}).then(TEXT + b"da", READING, Write(TEXT + b"da"))
    sending(stream=False, limits={"held": 2}).then(BODY, READING).then(
        b"{ }", READING, Respond, Write(b"{ }")
    )
    assert b"limits.event" in reading(limits={"event": 9}).then(TEXT, DONE, Hangup, Finish).sent
    play = resumed(limits={"event": 20_000}).then(TEXT + STOP, READING)
    assert b"limits.event" in play.then(b"x" * 20_001, DONE, Hangup, Finish).sent


# The operator


@script
def a_stop_before_the_response_has_begun_is_an_error():
    advising = Script(stuck(3)).then(BEGIN, ADVISING, Consult)
    noting = Script(stuck(3)).then(BEGIN, ADVISING, Consult).then("", NOTING, Claim)
    for play, hangup in ((advising, []), (noting, []), (sending(), [Hangup("abandoned")])):
        play.then(STOP_BY_OPERATOR, DONE, *hangup, KeepHalt, Respond, Finish)
        assert b"stopped_by_operator" in play.sent
    play = sending(stream=False).then(BODY, READING)
    assert (
        play.then(STOP_BY_OPERATOR, DONE, Hangup, KeepHalt, Refuse).last.error.code == "stopped_by_operator"
    )


@script
def a_stop_ends_a_stream_validly_with_no_call():
    cut = [Hangup("cut")]
    for play, hangup in ((reading().then(CALL, READING), cut), (withholding(), cut), (retrying(), [])):
        play.then(STOP_BY_OPERATOR, DONE, *hangup, KeepHalt, Finish)
        assert b'"rule":"operator"' in play.sent and b"tool_calls" not in play.sent
    relaying().then(STOP_BY_OPERATOR, DONE, Hangup("complete"), Finish())


@script
def a_client_that_reads_nothing_cannot_keep_a_stopped_model_going_and_loses_no_byte():
    play = reading()
    play.outside.client_reads.clear()
    play.then(TEXT, None).after(99).then(TICK, None).then(STOP_BY_OPERATOR, None, Hangup("cut"), KeepHalt)
    assert play.outcomes == [("halt", "halted")] and "answered" in play.reports
    assert play.then(play.outside.client_reads.set, DONE, Finish).sent.count(TEXT) == 1


@script
def a_client_that_leaves_ends_the_upstreams_reply_whatever_is_awaited():
    for play in (sending(), reading(), withholding(), resumed()):
        play.then(CLIENT_LEAVES, DONE, Hangup("abandoned"))
        assert play.clock.timer is None and "answered" in play.reports
    assert play.outcomes == [("resume", "unknown")]
    both = reading()
    both.then(lambda: (both.exchange.stop(), both.task.cancel()), DONE, Hangup("abandoned"))


# The clock


@script
def a_step_of_the_date_changes_no_interval():
    for step in (-3600, 3600):
        play = reading(settings=HASTY).then(CALL, READING)
        play.clock.began += step
        play.after(1).then(TICK, READING).after(14).then(TICK, READING, Write)
        play = paying(seconds=5)
        play.clock.began += step
        play.after(4).then(TICK, SENDING).after(1).then(TICK, DONE, Hangup, Settle, Respond, Finish)


@script
def silence_is_counted_from_the_last_byte():
    play = reading(timeouts={"read": 2})
    for _ in range(3):
        play.then(TICK, READING).then(TICK, READING).then(TEXT, READING, Write(TEXT))
    play.then(TICK, READING).then(TICK, READING).then(TICK, DONE, Hangup("failed"), Finish)
    assert b"upstream_timeout" in play.sent


# Budgets


def paying(**budget):
    return Script(budget=budget).then(BEGIN, SENDING, Settle, Send(None))


@script
def spend_is_written_before_the_call_and_before_the_ending():
    play = paying(requests=1).then(STREAM, READING, Respond).then(TEXT + STOP, READING, Write(TEXT))
    play.then(ENDED, DONE, Settle, Finish(STOP))
    assert play.account.total("requests") == 1


@script
def time_runs_out_whatever_the_upstream_is_doing():
    paying(seconds=5).after(4).then(TICK, SENDING).after(1).then(TICK, DONE, Hangup, Settle, Respond, Finish)
    whole = Script(budget={"seconds": 5}, stream=False).then(BEGIN, SENDING, Settle, Send).then(BODY, READING)
    whole.after(5).then(TICK, DONE, Hangup, Settle, Refuse)
    play = paying(seconds=5).then(STREAM, READING, Respond).then(LOOPING, PROBING, Hangup, Probe)
    play.then(True, SENDING, Settle, Send).after(5).then(TICK, SAVING, Hangup, Save)
    assert b"budget_exceeded" in play.then(True, DONE, Settle, Finish).sent


@script
def a_budget_that_is_spent_while_a_note_is_written_stops_the_call():
    play = Script(stuck(3), budget={"requests": 9}).then(BEGIN, ADVISING, Consult).then("", NOTING, Claim)
    play.account.add({"requests": 9})
    play.then(play.last.entry, DONE, Settle, Respond, Finish)


# The judge

JUDGED = {"judge": {"model": "judge"}}


@script
def only_a_reply_that_would_be_stopped_waits_for_the_judge():
    usage = chunk(None, usage={}) * 9
    for happened in (ENDED, BROKE, TICK, usage):
        play = withholding(settings=JUDGED, limits={"held": 900}).after(3).then(happened, JUDGING, Refer)
    play.after(15).then(TICK, JUDGING, Write).then(Ruling("unsure"), PROBING, Hangup, Probe)
    play = noted(6, settings=JUDGED, limits={"held": 900}).then(STREAM, READING, Respond)
    play.then(CALL + STOP + usage, JUDGING, Refer).then(STOP_BY_OPERATOR, DONE, Hangup, KeepHalt, Finish)
    play = noted(6, settings=JUDGED, stream=False).then(BODY, READING)
    play.then(body_of(Say(calls=[("status", {})])), READING).then(ENDED, JUDGING, Refer)
    play.then(Ruling("progressing"), SAVING, Hangup, Save)


@script
def a_model_on_notice_goes_on_unless_the_judge_finds_it_stuck():
    for happened, state, kind in ((ENDED, DONE, Finish), (TICK, DONE, Finish)):
        play = Script(stuck(2), settings=JUDGED)
        play.history.entries[2] = Entry([Record("judge", "advise", 0)])
        play.history.rulings[2, "turns"] = Ruling("stuck")
        play.then(BEGIN, SENDING, Send).then(STREAM, READING, Respond).then(CALL + STOP, READING)
        play.after(3).then(happened, JUDGING, Refer).then(Ruling("unsure"), state, kind(CALL + STOP))
    play = Script(stuck(2), settings=JUDGED, limits={"held": 900})
    play.history.entries[2] = Entry([Record("judge", "advise", 0)])
    play.history.rulings[2, "turns"] = Ruling("stuck")
    play.then(BEGIN, SENDING, Send).then(STREAM, READING, Respond)
    play.then(CALL + STOP + chunk(None, usage={}) * 9, JUDGING, Refer)
    play.then(Ruling("unsure"), READING, Write)


@script
def a_verdict_on_a_text_cuts_it_only_if_the_model_is_still_at_it():
    for delta, state in (
        ({"reasoning_content": "And so. "}, PROBING),
        ({"content": "The answer."}, READING),
    ):
        play = reading(settings=JUDGED).then(chunk({"reasoning_content": CIRCLING}), READING, Write)
        [answer] = play.outside.asked_meanwhile
        play.then(chunk(delta), READING, Write).then(lambda a=answer: a.set_result(Ruling("stuck")), READING)
        play.play(TICK)
        assert play.state == state


@pytest.mark.parametrize("play", SCRIPTS, ids=lambda play: play.__name__)
def test_script(play):
    play()


def fail(*args, **kwargs):
    raise RuntimeError("a bug")


def test_after_a_fault_of_ours_every_byte_still_passes_once(monkeypatch):
    play = reading().then(TEXT + CALL, READING, Write(TEXT))
    monkeypatch.setattr("loopbreak.dialects.chat.reader.ChatReader.read", fail)
    assert play.then(TEXT + STOP + b"da", READING, Write(CALL + TEXT + STOP + b"da")).faults == ["stream"]


def test_a_fault_before_the_first_attempt_sends_the_clients_own_request(monkeypatch):
    monkeypatch.setattr("loopbreak.policy.notes.note", fail)
    play = Script(stuck(3)).then(BEGIN, ADVISING, Consult).then("", SENDING, Send(None))
    assert play.then(STREAM, READING, Respond).faults == ["request"]


def test_a_fault_in_a_retry_delivers_a_whole_reply_and_ends_a_spliced_stream(monkeypatch):
    body, stream = body_of(Say(LOOP)), retrying()
    play = sending(stream=False).then(BODY, READING).then(body, READING).then(ENDED, PROBING, Hangup, Probe)
    monkeypatch.setattr("loopbreak.policy.recovery.methods", fail)
    play.then(True, DONE, Respond, Finish(body))
    assert b"internal_error" in stream.then(True, DONE, Finish).last.data


def test_a_fault_in_a_tick_leaves_the_stream_running(monkeypatch):
    play = reading().then(TEXT, READING, Write(TEXT))
    monkeypatch.setattr("loopbreak.exchange.watch.Watch.elapsed", fail)
    assert play.then(TICK, READING).then(STOP, READING, Write(STOP)).faults == ["stream"]


def test_a_fault_after_the_clock_has_cut_a_read_is_never_a_clean_end(monkeypatch):
    play = reading(settings=HASTY).then(chunk({"reasoning_content": "Let me think."}), READING, Write)
    monkeypatch.setattr("loopbreak.policy.decide.decide", fail)
    assert b"internal_error" in play.after(6).then(TICK, DONE, Hangup("failed"), Finish).sent


def test_a_fault_in_a_stream_that_the_client_did_not_ask_for_sends_its_own_request(monkeypatch):
    play, body = rebuilding(), body_of(Say("Hi."))
    monkeypatch.setattr("loopbreak.exchange.watch.Watch.feed", fail)
    play.then(TEXT, SENDING, Send(None)).then(BODY, READING, Respond).then(body, READING, Write(body))
    assert play.then(ENDED, DONE, Finish()).faults == ["reply"]
