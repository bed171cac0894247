"""Each script is the inputs of one request, and the states and commands that they must cause."""

import json

import pytest

from loopbreak.exchange.commands import (
    Claim,
    Consult,
    Finish,
    Hangup,
    KeepHalt,
    Refer,
    ReferMeanwhile,
    Refuse,
    Respond,
    Retract,
    Save,
    Send,
    Settle,
    Spent,
    Write,
)
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.inputs import (
    Advised,
    Begin,
    Claimed,
    Closed,
    Ended,
    Failed,
    Judged,
    JudgedMeanwhile,
    Opened,
    Received,
    Saved,
    Stopped,
    Tick,
)
from loopbreak.exchange.states import (
    ADVISING,
    CLOSING,
    DONE,
    JUDGING,
    MOVES,
    NOTING,
    READING,
    RELAYING,
    RETRYING,
    SAVING,
    SENDING,
    IllegalMove,
)
from loopbreak.journal.records import Entry, Halt, Record, Route, Ruling
from tests.exchange.script import HELLO, Script
from tests.support.formats.chat import chunk, whole
from tests.support.judge import CIRCLING
from tests.support.upstream import LOOP, Say

STREAM = Opened(200, [(b"content-type", b"text/event-stream")])
BODY = Opened(200, [(b"content-type", b"application/json")])
REJECTED = Opened(400, error=b"{}")
TEXT, LOOPING = chunk({"role": "assistant", "content": "Hi."}), chunk({"content": LOOP})
CALL = chunk({"tool_calls": [{"index": 0, "id": "c9", "function": {"name": "status", "arguments": "{}"}}]})
BLANK = chunk({"content": "\n"})
STOP, LAST = chunk({}, "stop"), b"data: [DONE]\n\n"
BROKE = Failed(ProxyError(502, "upstream_broken", "It broke."))
SILENT = Failed(ProxyError(504, "upstream_timeout", "It was silent."))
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
    return Script(**options).then(Begin(), SENDING, Send(None))


def reading(**options):
    return sending(**options).then(STREAM, READING, Respond)


def retrying(start=PLAN, loop=LOOPING, **options):
    """The client has the start of an answer that then looped."""
    play = reading(**options).then(Received(chunk({"content": start})), READING, Write)
    return play.then(Received(loop), RETRYING, Hangup("cut"), Write, Consult)


def resumed(**options):
    return retrying(**options).then(Advised(), SENDING, Send).then(STREAM, READING)


def noted(times=3, **options):
    script = Script(stuck(times), **options).then(Begin(), ADVISING, Consult).then(Advised(), NOTING, Claim)
    return script.then(Claimed(script.last.entry), SENDING, Send)


def withholding(**options):
    """The reply is complete, and is the looping call once more."""
    return noted(6, **options).then(STREAM, READING, Respond).then(Received(CALL + STOP), CLOSING)


def passed():
    return reading().then(Received(TEXT + STOP), CLOSING, Write(TEXT + STOP))


def relaying():
    return passed().then(Received(LAST), RELAYING, Write(LAST))


SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


# Healthy traffic


@script
def a_healthy_stream_passes_as_it_came():
    play = relaying().then(Received(b""), RELAYING, Write).then(Ended(), DONE, Finish())
    assert (play.sent, [type(each) for each in play.reports]) == (TEXT + STOP + LAST, [Spent])


@script
def a_frame_is_released_only_when_it_is_complete():
    reading().then(Received(TEXT[:9]), READING).then(Received(TEXT[9:] + TEXT), READING, Write(TEXT * 2))


@script
def a_call_holds_all_behind_it_until_the_reply_is_judged():
    play = reading().then(Received(CALL + TEXT), READING).after(14).then(Tick(), READING)
    play.after(1).then(Tick(), READING, Write).then(Tick(), READING)
    assert b'"delta":{}' in play.sent
    play.then(Received(STOP), CLOSING, Write(CALL + TEXT + STOP))


@script
def a_reply_is_still_watched_after_a_finish_reason():
    passed().then(Received(TEXT), READING, Write(TEXT)).then(
        Received(STOP + LOOPING), RETRYING, Write, Hangup, Write, Consult
    )
    passed().then(Received(LAST[:-1]), CLOSING).then(Tick(), RELAYING, Write(LAST[:-1]))
    passed().then(BROKE, DONE, Hangup, Finish(whole=False))
    passed().then(Stopped(), DONE, Hangup("complete"), Finish())


@script
def watch_mode_holds_nothing_and_only_records():
    play = reading(settings={"mode": "watch"}).then(Received(CALL), READING, Write(CALL))
    play.then(Received(LOOPING), READING, Write(LOOPING))
    play.then(Received(STOP), SAVING, Save).then(Saved(), RELAYING, Write(STOP))
    assert play.outcomes == [("observe", "unknown")]


@script
def watch_mode_asks_for_no_advice_and_edits_nothing():
    play = Script(stuck(3), settings={"mode": "watch"}).then(Begin(), NOTING, Claim)
    play.then(Claimed(play.last.entry), SENDING, Send(None))


@script
def a_stream_with_no_ending_is_let_go():
    reading().then(Received(CALL + b"data: {"), READING).then(Ended(), DONE, Finish(CALL + b"data: {"))


@script
def a_healthy_whole_reply_passes_as_it_came():
    body = body_of(Say("Hi."))
    play = sending(stream=False).then(BODY, READING).then(Received(body[:9]), READING).then(Tick(), READING)
    play.then(Received(body[9:]), READING).then(Ended(), DONE, Respond, Finish(body))
    assert (b"content-length", b"%d" % len(body)) in play.commands[0].headers


@script
def what_cannot_be_read_is_passed_on():
    play = sending(stream=False).then(BODY, READING).then(Received(b"{}"), READING)
    assert play.then(Ended(), DONE, Respond, Finish(b"{}")).counts == [("uninspected", "unreadable_reply")]
    packed = Opened(200, [(b"content-encoding", b"compress")])
    sending().then(packed, RELAYING, Respond(200, packed.headers), Write(b""))


@script
def an_error_is_relayed():
    sending().then(Opened(429, error=b"slow"), RELAYING, Respond(429, []), Write(b"slow")).then(
        Ended(), DONE, Finish()
    )


# Loops in a reply


@script
def a_resume_is_saved_before_its_ending_is_released():
    play = retrying().then(Tick(), RETRYING).after(15).then(Tick(), RETRYING, Write)
    play.then(Advised(["A tip."]), SENDING, Send)
    assert "A tip." in json.loads(play.last.body)["messages"][-1]["content"]
    play.after(15).then(Tick(), SENDING, Write).then(STREAM, READING).then(Received(TEXT), READING)
    play.then(Received(STOP), CLOSING).then(Received(LAST), CLOSING).then(
        Ended(), SAVING, Hangup("complete"), Save
    )
    assert len(play.last.entries[0][1].before) == 2 and b'"stop"' not in play.sent
    play.then(Tick(), SAVING).then(Stopped(), SAVING).then(Saved(), DONE, Finish)
    assert play.outcomes == [("resume", "recovered")] and play.sent.endswith(LAST)


@script
def a_whole_reply_is_retried_the_same_way_and_only_the_last_attempt_is_sent():
    play = sending(stream=False).then(BODY, READING).then(Received(body_of(Say(LOOP))), READING)
    play.then(Ended(), RETRYING, Hangup("cut"), Consult).after(15).then(Tick(), RETRYING)
    play.then(Advised(), SENDING, Send).then(BODY, READING).then(Received(body_of(Say("Hi."))), READING)
    play.then(Ended(), SAVING, Hangup("complete"), Save).then(Saved(), DONE, Respond, Finish)
    assert json.loads(play.sent)["choices"][0]["message"]["content"] == "Hi."


@script
def a_halt_is_counted_and_can_be_an_error():
    play = sending(stream=False, settings={"halt": "error"})
    play.setup.can_edit = False
    play.then(BODY, READING).then(Received(body_of(Say(LOOP))), READING).then(
        Ended(), SAVING, Hangup, KeepHalt, Save
    )
    assert play.then(Saved(), DONE, Refuse).last.refusal.code == "loop_detected"


@script
def with_no_retries_a_cut_ends_the_response():
    play = reading(settings=NO_RETRIES).then(Received(LOOPING), SAVING, Hangup("cut"), Save)
    assert play.last.entries[0][1].next_note
    assert play.then(Saved(), DONE, Finish).outcomes == [("cut", "halted")]


@script
def reasoning_that_takes_too_long_is_cut_by_the_clock():
    thought = chunk({"reasoning_content": "Let me think."})
    for settings, state, last in ((HASTY, RETRYING, Consult), (HASTY | NO_RETRIES, SAVING, Save)):
        play = reading(settings=settings).then(Received(thought), READING, Write).then(Tick(), READING)
        play.after(6).then(Tick(), state, Hangup("cut"), last)


@script
def one_looping_choice_of_several_is_dropped():
    play = reading(n=2).then(Received(LOOPING), READING, Write).then(Received(LOOPING), READING)
    play.then(Received(chunk({"content": "Hi."}, "stop", index=1)), SAVING, Hangup("complete"), Save)
    assert len(play.last.entries) == 1


@script
def a_held_json_value_is_delivered_if_only_what_follows_it_loops():
    play = reading(response_format={"type": "json_object"}, settings={"hold": "reply"})
    play.then(Received(chunk({"content": '{"a": 1}' + " \n" * 9000})), SAVING, Hangup, Save)
    assert (
        json.loads(play.then(Saved(), DONE, Finish).sent[6:].partition(b"\n")[0])["choices"][0]["delta"][
            "content"
        ]
        == '{"a": 1}'
    )


@script
def a_retry_with_no_answer_is_made_again_however_the_wait_for_usage_ends():
    for happened in (Ended(), BROKE, Tick(), Received(b": " + b"x" * 900 + b"\n\n")):
        play = resumed(limits={"held": 1000}).then(Received(BLANK + STOP), CLOSING).after(3)
        play.then(happened, SENDING, Hangup("cut"), Send)
    resumed().then(Received(STOP[:-2]), READING).then(Ended(), SENDING, Hangup("cut"), Send)


@script
def a_retry_that_cannot_mend_an_open_fence_is_never_sent():
    prose = chunk({"content": "I am sorry about that, it went wrong.\n" + " ".join(map(str, range(9, 200)))})
    play = resumed(start="```python\n", loop=chunk({"content": "total = total + 1\n" * 400}))
    play.then(Received(prose), SAVING, Hangup("cut"), Save).then(Saved(), DONE, Finish)
    assert b"sorry" not in play.sent and b'"finish_reason":"length"' in play.sent


@script
def an_extra_call_that_fails_leaves_the_ending_that_the_reply_had():
    thought = chunk({"reasoning_content": " ".join(f"step {n * n}" for n in range(200))}, "length")
    for opened in (False, True):
        play = reading().then(Received(thought), CLOSING).then(Ended(), RETRYING, Hangup, Consult)
        play.then(Advised(), SENDING, Send)
        if opened:
            play.then(STREAM, READING)
        play.then(BROKE, SAVING, Hangup("refused"), Save).then(Saved(), DONE, Finish)
        assert b'"finish_reason":"length"' in play.sent and b"error" not in play.sent


# Streaming on behalf of a client that does not


def rebuilding(**options):
    play = Script(stream=False, settings={"stream_upstream": "always"}, **options)
    return play.then(Begin(), SENDING, Send).then(STREAM, READING)


@script
def a_stream_is_built_into_a_whole_reply_however_the_wait_for_usage_ends():
    for happened in (Ended(), BROKE, Tick()):
        play = rebuilding().then(Received(TEXT + STOP), CLOSING).after(30)
        play.then(happened, DONE, Hangup("complete"), Respond, Finish)
        assert json.loads(play.sent)["choices"][0]["message"]["content"] == "Hi."


@script
def a_stream_that_cannot_be_held_is_asked_for_again_as_the_client_did():
    rebuilding(limits={"held": 9}).then(Received(TEXT), SENDING, Hangup("abandoned"), Send(None))
    play = rebuilding(limits={"event": 400}).then(Received(TEXT + STOP), CLOSING)
    play.then(Received(b"x" * 401), SENDING, Hangup("abandoned"), Send(None))


@script
def a_stream_that_breaks_is_an_error_for_a_client_that_wanted_a_whole_reply():
    for happened in (Ended(), BROKE):
        play = rebuilding().then(Received(TEXT), READING).then(happened, DONE, Hangup, Refuse)
        assert play.last.refusal.status == 502


# Loops in the history


@script
def a_note_is_written_before_it_is_sent():
    assert b"[loopbreak]" in noted().last.body


@script
def a_note_that_was_not_written_is_not_sent():
    play = Script(stuck(3)).then(Begin(), ADVISING, Consult).then(Advised(), NOTING, Claim)
    assert play.then(Claimed(None), SENDING, Send(None)).reports == []


@script
def of_twin_requests_only_the_first_reports_its_note():
    play = Script(stuck(3)).then(Begin(), ADVISING, Consult).then(Advised(), NOTING, Claim)
    play.then(Claimed(Entry([Record("tool_loop", "advise", 0)], note="Theirs.")), SENDING, Send)
    assert b"Theirs." in play.last.body and play.reports == []


@script
def a_looping_call_is_withheld_however_the_wait_for_usage_ends():
    for happened in (Ended(), BROKE, Tick(), Received(b": " + b"x" * 900 + b"\n\n")):
        play = withholding(limits={"held": 1000}).then(Tick(), CLOSING).after(3)
        play.then(happened, RETRYING, Hangup("cut"), Consult).then(Advised(), SENDING, Send)
        assert b"Not executed" in play.last.body and play.sent == b""


@script
def a_good_reply_is_delivered_however_the_wait_for_usage_ends():
    for happened in (Ended(), BROKE, Tick(), Received(b": " + b"x" * 900 + b"\n\n")):
        play = resumed(limits={"held": 1000}).then(Received(TEXT + STOP), CLOSING).after(3)
        play.then(happened, SAVING, Hangup("complete"), Save).then(Saved(), DONE, Finish)
        assert play.outcomes == [("resume", "recovered")]


@script
def a_resent_request_is_refused_only_with_a_session_or_a_history():
    for options, refused in (({"session": "s"}, True), ({"messages": stuck(1)}, True), ({}, False)):
        play = Script(**options)
        play.history.halts = {
            len(play.history.messages) - 1: Halt("loop_detected", play.now - 59, "tool_loop", "e", "Why.")
        }
        play.then(Begin(), DONE, Hangup, Refuse) if refused else play.then(Begin(), SENDING, Send(None))


# An upstream that rejects or fails


@script
def a_rejected_edit_is_left_out_once_and_retracted_if_that_helps():
    noted().then(REJECTED, SENDING, Send(None)).then(STREAM, READING, Retract, Respond)
    noted().then(REJECTED, SENDING, Send(None)).then(
        REJECTED, DONE, Hangup("refused"), Respond, Finish(b"{}")
    )


@script
def a_rejected_retry_goes_without_its_extras_and_then_halts():
    play = retrying().then(Advised(), SENDING, Send)
    assert b"penalty" in play.last.body
    assert b"penalty" not in play.then(REJECTED, SENDING, Send).last.body
    assert not play.then(REJECTED, SAVING, Hangup("refused"), Save).last.entries[0][1].before
    assert play.then(Saved(), DONE, Finish).outcomes == [("halt", "halted")]


@script
def a_retry_that_could_not_be_written_is_not_made():
    play = retrying().then(Advised(can_edit=False), SAVING, Hangup("refused"), Save)
    assert play.then(Saved(written=False), DONE, Finish).outcomes == [("halt", "halted")]


@script
def a_retry_that_fails_is_an_error_event():
    for happened, code in ((Opened(429), "retry_failed"), (BROKE, "upstream_broken")):
        play = retrying().then(Advised(), SENDING, Send)
        play.then(happened, DONE, Hangup("failed"), Finish)
        assert code.encode() in play.last.data and ("upstream_errors", code) in play.counts
        assert play.then(Closed(), DONE).outcomes == [("resume", "unknown")]


@script
def a_fallback_that_cannot_be_reached_gives_way():
    play = Script(stuck(1))
    route = Route("big", play.now + 1)
    play.history.entries[1] = Entry(route=route)
    assert play.then(Begin(), SENDING, Send).last.route == route
    play.then(BROKE, SENDING, Send(None)).then(BROKE, DONE, Hangup, Refuse(BROKE.cause))


@script
def a_break_reaches_the_client_as_a_break():
    reading().then(Received(CALL + b"da"), READING).then(
        BROKE, DONE, Hangup, Finish(CALL + b"da", whole=False)
    )
    relaying().then(BROKE, DONE, Hangup, Finish(whole=False))
    sending(stream=False).then(BODY, READING).then(BROKE, DONE, Hangup, Refuse(BROKE.cause))


@script
def a_silence_is_an_error_event_unless_the_reply_is_complete():
    play = reading().then(Received(CALL), READING).then(SILENT, DONE, Hangup, Finish)
    assert b"upstream_timeout" in play.sent and b"status" not in play.sent
    relaying().then(SILENT, DONE, Hangup("complete"), Finish())


@script
def a_reply_over_a_limit_passes_unread_or_fails():
    reading(limits={"reply": 2}).then(Received(TEXT + b"da"), RELAYING, Write(TEXT), Write(b"da"))
    sending(stream=False, limits={"held": 2}).then(BODY, READING).then(
        Received(b"{ }"), RELAYING, Respond, Write(b"{ }")
    )
    assert b"limits.event" in reading(limits={"event": 9}).then(Received(TEXT), DONE, Hangup, Finish).sent
    play = resumed(limits={"event": 20_000}).then(Received(TEXT + STOP), CLOSING)
    assert b"limits.event" in play.then(Received(b"x" * 20_001), DONE, Hangup, Finish).sent


# The operator


@script
def a_stop_before_the_response_has_begun_is_an_error():
    advising = Script(stuck(3)).then(Begin(), ADVISING, Consult)
    noting = Script(stuck(3)).then(Begin(), ADVISING, Consult).then(Advised(), NOTING, Claim)
    for play in (advising, noting, sending()):
        assert b"stopped_by_operator" in play.then(Stopped(), DONE, Hangup, KeepHalt, Respond, Finish).sent
    play = sending(stream=False).then(BODY, READING)
    assert play.then(Stopped(), DONE, Hangup, KeepHalt, Refuse).last.refusal.code == "stopped_by_operator"


@script
def a_stop_ends_a_stream_validly_with_no_call():
    for play in (reading().then(Received(CALL), READING), withholding(), retrying()):
        play.then(Stopped(), DONE, Hangup("cut"), KeepHalt, Finish)
        assert b'"rule":"operator"' in play.sent and b"tool_calls" not in play.sent
    relaying().then(Stopped(), DONE, Hangup("complete"), Finish())


def paying(**budget):
    return Script(budget=budget).then(Begin(), SENDING, Settle, Send(None))


@script
def spend_is_written_before_the_call_and_before_the_ending():
    play = paying(requests=1).then(STREAM, READING, Respond).then(Received(TEXT + STOP), CLOSING, Write(TEXT))
    play.then(Ended(), DONE, Settle, Finish(STOP))
    assert play.account.total("requests") == 1


@script
def time_runs_out_whatever_the_upstream_is_doing():
    paying(seconds=5).after(4).then(Tick(), SENDING).after(1).then(
        Tick(), DONE, Hangup, Settle, Respond, Finish
    )
    whole = (
        Script(budget={"seconds": 5}, stream=False).then(Begin(), SENDING, Settle, Send).then(BODY, READING)
    )
    whole.after(5).then(Tick(), DONE, Hangup, Settle, Refuse)
    play = paying(seconds=5).then(STREAM, READING, Respond).then(Received(LOOPING), RETRYING, Hangup, Consult)
    play.then(Advised(), SENDING, Settle, Send).after(5).then(Tick(), SAVING, Hangup, Save)
    assert b"budget_exceeded" in play.then(Saved(), DONE, Settle, Finish).sent


@script
def a_budget_that_is_spent_while_a_note_is_written_stops_the_call():
    play = (
        Script(stuck(3), budget={"requests": 9})
        .then(Begin(), ADVISING, Consult)
        .then(Advised(), NOTING, Claim)
    )
    play.account.add({"requests": 9})
    play.then(Claimed(play.last.entry), DONE, Hangup, Settle, Respond, Finish)


JUDGED = {"judge": {"model": "judge"}}


@script
def only_a_reply_that_would_be_stopped_waits_for_the_judge():
    usage = Received(chunk(None, usage={}) * 9)
    for happened in (Ended(), BROKE, Tick(), usage):
        play = withholding(settings=JUDGED, limits={"held": 900}).after(3).then(happened, JUDGING, Refer)
    play.after(15).then(Tick(), JUDGING, Write).then(Judged(Ruling("unsure")), RETRYING, Hangup, Consult)
    play = noted(6, settings=JUDGED, limits={"held": 900}).then(STREAM, READING, Respond)
    play.then(Received(CALL + STOP + usage.data), JUDGING, Refer).then(
        Stopped(), DONE, Hangup, KeepHalt, Finish
    )
    play = noted(6, settings=JUDGED, stream=False).then(BODY, READING)
    play.then(Received(body_of(Say(calls=[("status", {})]))), READING).then(Ended(), JUDGING, Refer)
    play.then(Judged(Ruling("progressing")), SAVING, Hangup, Save)


@script
def a_model_on_notice_goes_on_unless_the_judge_finds_it_stuck():
    for happened, state, kind in ((Ended(), DONE, Finish), (Tick(), DONE, Finish)):
        play = Script(stuck(2), settings=JUDGED)
        play.history.entries[2] = Entry([Record("judge", "advise", 0)])
        play.history.rulings[2, "turns"] = Ruling("stuck")
        play.then(Begin(), SENDING, Send).then(STREAM, READING, Respond).then(Received(CALL + STOP), CLOSING)
        play.after(3).then(happened, JUDGING, Refer).then(Judged(Ruling("unsure")), state, kind(CALL + STOP))
    play = Script(stuck(2), settings=JUDGED, limits={"held": 900})
    play.history.entries[2] = Entry([Record("judge", "advise", 0)])
    play.history.rulings[2, "turns"] = Ruling("stuck")
    play.then(Begin(), SENDING, Send).then(STREAM, READING, Respond)
    play.then(Received(CALL + STOP + chunk(None, usage={}) * 9), JUDGING, Refer)
    play.then(Judged(Ruling("unsure")), RELAYING, Write)


@script
def a_verdict_on_a_text_cuts_it_only_if_the_model_is_still_at_it():
    for delta, state in (
        ({"reasoning_content": "And so. "}, RETRYING),
        ({"content": "The answer."}, READING),
    ):
        play = reading(settings=JUDGED).then(Received(chunk({"reasoning_content": CIRCLING})), READING, Write)
        [referral] = [each.referral for each in play.reports if isinstance(each, ReferMeanwhile)]
        play.then(Received(chunk(delta)), READING, Write).then(
            JudgedMeanwhile(referral, Ruling("stuck")), READING
        )
        play.play(Tick())
        assert play.exchange.state is state


@pytest.mark.parametrize("play", SCRIPTS, ids=lambda play: play.__name__)
def test_script(play):
    play()


def test_the_scripts_make_every_move_of_the_table():
    Script.moves.clear()
    for play in SCRIPTS:
        play()
    table = {
        (state, kind, to) for state, moves in MOVES.items() for kind, ends in moves.items() for to in ends
    }
    assert table - Script.moves == set()


def test_an_input_that_the_state_does_not_take_is_refused():
    with pytest.raises(IllegalMove, match="Saved came in the state reading"):
        reading().play(Saved())


def fail(*args, **kwargs):
    raise RuntimeError("a bug")


def test_after_a_fault_of_ours_every_byte_still_passes_once(monkeypatch):
    play = reading().then(Received(TEXT + CALL), READING, Write(TEXT))
    monkeypatch.setattr("loopbreak.dialects.chat.reader.ChatReader.read", fail)
    assert play.then(Received(TEXT + STOP + b"da"), RELAYING, Write(CALL + TEXT + STOP + b"da")).faults == [
        "stream"
    ]


def test_a_fault_before_the_first_attempt_sends_the_clients_own_request(monkeypatch):
    monkeypatch.setattr("loopbreak.policy.notes.note", fail)
    play = Script(stuck(3)).then(Begin(), ADVISING, Consult).then(Advised(), SENDING, Send(None))
    assert play.then(STREAM, RELAYING, Respond, Write(b"")).faults == ["request"]


def test_a_fault_in_a_retry_delivers_a_whole_reply_and_ends_a_spliced_stream(monkeypatch):
    body, stream = body_of(Say(LOOP)), retrying()
    play = (
        sending(stream=False)
        .then(BODY, READING)
        .then(Received(body), READING)
        .then(Ended(), RETRYING, Hangup, Consult)
    )
    monkeypatch.setattr("loopbreak.policy.recovery.methods", fail)
    play.then(Advised(), DONE, Respond, Finish(body))
    assert b"internal_error" in stream.then(Advised(), DONE, Hangup, Finish).last.data
