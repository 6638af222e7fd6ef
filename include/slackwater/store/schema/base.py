"""What every table shares."""

from datetime import datetime

from sqlalchemy import BigInteger, Dialect, MetaData, TypeDecorator

from slackwater.common.times import from_epoch, to_epoch


class Instant(TypeDecorator[datetime]):
    """An aware datetime, kept as epoch seconds so that both databases treat it alike."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else to_epoch(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else from_epoch(value)


metadata = MetaData()
