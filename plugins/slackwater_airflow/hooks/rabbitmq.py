"""The connection to the RabbitMQ queue that jobs come from."""

from typing import TYPE_CHECKING

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

if TYPE_CHECKING:
    from airflow.sdk import Connection

    from slackwater.batch.intake.queue.address import QueueAddress


class RabbitMQHook(BaseHook):
    conn_name_attr = "conn_id"
    conn_type, hook_name, default_conn_name = "rabbitmq", "RabbitMQ", "slackwater_rabbitmq"

    def __init__(self, conn_id: str | None = None) -> None:
        super().__init__()
        self.conn_id = conn_id or self.default_conn_name

    def get_conn(self) -> "QueueAddress":
        return self._address(self.get_connection(self.conn_id))

    async def find(self) -> "QueueAddress | None":
        """The async `get_conn`, for a trigger. None if there is no such connection."""
        try:
            return self._address(await self.aget_connection(self.conn_id))
        except AirflowNotFoundException:
            return None

    def _address(self, found: "Connection") -> "QueueAddress":
        from slackwater.batch.intake.queue.address import QueueAddress

        parts = {"host": found.host, "port": found.port, "login": found.login, "password": found.password}
        return QueueAddress.read(self.conn_id, {"vhost": found.schema, **found.extra_dejson, **parts})
