"""Where a queue is, and how to log in to its broker."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator

from slackwater.errors import InputError

_QueueName = Annotated[str, Field(min_length=1, max_length=240, pattern=r"^[\w.:@,/+#-]+$")]


class QueueAddress(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: Annotated[str, Field(pattern=r"^[\w.:-]+$")]
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    login: str
    password: SecretStr
    vhost: str = "/"
    queue: _QueueName = "slackwater.jobs"
    dead_letter_queue: _QueueName | None = None
    tls: bool = False
    ca_file: str | None = None

    @classmethod
    def read(cls, conn_id: str, fields: dict[str, Any]) -> Self:
        """Parse an Airflow connection's fields. Blank ones count as missing, and errors never quote a value."""
        try:
            return cls.model_validate({name: value for name, value in fields.items() if value not in (None, "")})
        except ValidationError as error:
            causes = [": ".join([*map(str, one["loc"]), one["msg"].rstrip(".")]) for one in error.errors()]
            raise InputError(f"Connection {conn_id}: {'. '.join(causes)}.") from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dead_letters == self.queue:
            raise ValueError("dead_letter_queue must differ from queue")
        if self.ca_file and not self.tls:
            raise ValueError("ca_file needs tls")
        return self

    @property
    def dead_letters(self) -> str:
        return self.dead_letter_queue or f"{self.queue}.dead"

    @property
    def port_number(self) -> int:
        return self.port or (5671 if self.tls else 5672)

    def __str__(self) -> str:
        return f"queue {self.queue} at {self.host}:{self.port_number}"
