"""Parse a queue message: one job as a JSON object, and an idempotency key."""

import json
from typing import Any, Literal, NamedTuple

from slackwater.batch.intake.allow_list import NotAllowedError
from slackwater.batch.intake.keys import KeyReusedError
from slackwater.batch.spec import Submission
from slackwater.errors import InputError

MAX_BYTES = 256 * 1024
MAX_ID = 255
MAX_CAUSE = 2000
Fault = Literal["too-large", "not-json", "no-id", "invalid", "not-allowed", "id-reused"]


class BadMessageError(InputError):
    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(cause)
        self.fault = fault


class DeadLetterReason(NamedTuple):
    """Why a message goes to the dead-letter queue. The cause may quote the message, so it is never logged."""

    fault: Fault
    cause: str

    @classmethod
    def of(cls, error: InputError) -> "DeadLetterReason":
        cause = str(error).encode(errors="backslashreplace").decode()[:MAX_CAUSE]
        if isinstance(error, BadMessageError):
            return cls(error.fault, cause)
        if isinstance(error, KeyReusedError):
            return cls("id-reused", "This id was first used for a different job. Give each job its own id.")
        return cls("not-allowed" if isinstance(error, NotAllowedError) else "invalid", cause)


def read_message(body: bytes, message_id: str | None) -> tuple[str, Submission]:
    """The key and the job. An `id` in the body wins, since some clients generate a new message_id on each send."""
    fields = _object_in(body)
    key = fields.pop("id", None)
    key = message_id if key is None else key
    if type(key) not in (str, int) or not 0 < len(str(key)) <= MAX_ID:
        raise BadMessageError(
            "no-id",
            f'Give the message an "id" or a message_id of 1 to {MAX_ID} characters, so that a repeat can be told.',
        )
    return str(key), Submission.read(fields)


def _object_in(body: bytes) -> dict[str, Any]:
    if len(body) > MAX_BYTES:
        raise BadMessageError("too-large", f"The body has {len(body):,} bytes, and may have at most {MAX_BYTES:,}.")
    try:
        fields = json.loads(body, object_pairs_hook=_without_repeats)
        json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()  # Rejects NaN and lone surrogates.
    except (ValueError, RecursionError) as error:
        raise BadMessageError("not-json", f"The body is not JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise BadMessageError("not-json", "The body must be one JSON object.")
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name!r} is given twice")
        fields[name] = value
    return fields
