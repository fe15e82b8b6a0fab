"""Compares prompts, and tells a re-ask: a prompt, its answer, and a framework's complaint about that."""

import re
from collections.abc import Sequence

from otel_bridge.conventions.conversations import ASSISTANT, USER, Turn
from otel_bridge.retries.digests import digest

_COMPLAINT = re.compile(
    r"validation ?(?:error|fail|feedback)|pars(?:e|ing) (?:error|fail)|error (?:\w+ ){0,2}parsing"
    r"|(?:failed to|unable to|could ?n.t(?: be)?|cannot) (?:parse|validate)|decode ?error|not valid json"
    r"|invalid (?:json|format|output|response)|fix (?:the|your) (?:errors|mistakes)|following errors"
    r"|(?:json|output|response|answer|reply)\b[^.]{0,40} (?:is|was) (?:invalid|not (?:a )?valid)"
    r"|(?:not|n't) (?:match|conform|satisf).{0,30}(?:schema|format)"
)
# A person who asks about an error of their own. "I could not parse that" is about the answer.
_PERSON = re.compile(r"\?\s*\Z|\A(?!.{0,40}\b(?:your|that:))[^\n]{0,100}\b(?:i|my|we|our)\b")
_READ_CHARACTERS = 2000


def may_complain(text: str) -> bool:
    return _COMPLAINT.search(text[-_READ_CHARACTERS:].lower()) is not None


def prompt_of(turns: Sequence[Turn]) -> bytes:
    """A digest of what the user said, and of how far the conversation has come. Empty if nothing was said."""
    said = [turn.text for turn in turns if turn.role == USER]
    return digest([said, sum(turn.role == ASSISTANT for turn in turns)]) if any(said) else b""


def prompt_asked_again(turns: Sequence[Turn]) -> bytes:
    """That of the call whose answer the last turns complain of; empty if they do not."""
    answer = max((n for n, turn in enumerate(turns) if turn.role == ASSISTANT), default=0)
    after = (
        turn for turn in turns[answer + 1 :] if turn.role != USER or not _PERSON.search(turn.text.lower())
    )
    is_complaint = any(
        may_complain(turn.text) or may_complain(turn.text[:_READ_CHARACTERS]) for turn in after
    )
    return prompt_of(turns[:answer]) if is_complaint else b""
