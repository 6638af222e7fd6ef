"""How the shipped DAGs' tasks fail."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowException, AirflowFailException

from slackwater.errors import InputError


@contextmanager
def no_retry_on_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise AirflowFailException(str(error)) from None


def raise_problems(problems: Sequence[str]) -> None:
    if problems:
        raise AirflowException("\n".join(["The rest was done, but not these:", *problems]))
