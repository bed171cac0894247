"""What a stuck agent gets besides its note: its repeated turns folded, and advice on a next step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loopbreak.exchange.context import Context
from loopbreak.exchange.review import Review
from loopbreak.journal.records import FoldedTurn
from loopbreak.policy import budgets, fold, notes, questions
from loopbreak.policy import history as policy
from loopbreak.policy.digest import Digest
from loopbreak.settings.model import Advisor
from loopbreak_detectors import Detection


@dataclass(frozen=True, slots=True)
class Help:
    paragraphs: Sequence[str] = ()
    """These are added to the note."""
    fold: Sequence[FoldedTurn] = ()
    has_advice: bool = False


NO_HELP = Help()
_NOTHING: tuple[Sequence[FoldedTurn], str, str] = (), "", ""


class Advising:
    """Works out the help for a detection. Whatever fails here, the plain note is still given."""

    def __init__(self, context: Context, review: Review) -> None:
        self._context, self._review = context, review

    async def help_with(self, found: Detection, index: int) -> Help:
        """`index` is the message whose entry is to hold the fold."""
        context, templates, effects = self._context, self._context.profile.templates, found.effects
        behaviour, paragraphs = context.profile.behaviour, []
        if effects.recall and behaviour.learn and (fix := await context.store.recall(effects.recall)):
            paragraphs.append(templates.fill("MSG_LEARNED_FIX", {"fix": fix}))
        folded, question, finishing = await context.work.run(
            lambda: context.guarded("advice", lambda: self._prepare(found, index), _NOTHING)
        )
        advice = await self._ask(question, effects.model if effects.consult else "") if question else ""
        if advice:
            paragraphs += [templates.fill("MSG_ADVICE", {"advice": advice}), finishing]
        elif effects.consult:
            paragraphs.append(templates.fill("MSG_NO_ADVICE"))
        return Help(paragraphs, folded, bool(advice))

    def after_advice(self) -> str:
        """Returns the note for the step that followed advice, which could otherwise be followed again."""
        profile = self._context.profile
        finishing = notes.finishing(profile, self._context.request.tools())
        return profile.templates.note(profile.templates.fill("MSG_ADVICE_USED"), finishing)

    def _prepare(self, found: Detection, index: int) -> tuple[Sequence[FoldedTurn], str, str]:
        """Returns the turns to fold, any question for the advisor, and the words that follow its advice."""
        context, transcript = self._context, self._review.transcript()
        behaviour, request = context.profile.behaviour, context.request
        is_agent = request.offers_tools or bool(policy.acts_by(transcript))
        helps = behaviour.advice and is_agent and policy.is_stall(found)
        consults = found.effects.consult and (found.effects.model or behaviour.advisor.model)
        is_short = context.budgets and not budgets.can_spare_a_call(context.budgets)
        folded = context.history.folding(fold.repeated_turns(transcript, found), index) if helps else []
        if not (helps or consults) or is_short or found.values.get(notes.ADVICE):
            return folded, "", ""
        digest = Digest(context.history.messages, transcript.start, context.info.secrets, request.tools())
        question = questions.for_advisor(digest, transcript, len(self._review.open_stall()))
        return folded, question, notes.finishing(context.profile, digest.tools)

    async def _ask(self, question: str, model: str) -> str:
        context, advisor = self._context, self._context.profile.behaviour.advisor
        if model := model or advisor.model:
            return await context.helper.advice(question, advisor.model_copy(update={"model": model}), {})
        fields = context.request.question_fields(context.server(None).no_thinking.get(context.info.dialect))
        own = Advisor(model=context.request.model, timeout=advisor.timeout)
        return await context.helper.advice(question, own, fields)
