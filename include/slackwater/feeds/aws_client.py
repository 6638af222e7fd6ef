"""boto3 for signing and parsing, with its requests sent through a feed's own limits."""

import io
from collections.abc import Iterator
from typing import Any

from urllib3 import HTTPResponse

from slackwater.errors import InputError
from slackwater.feeds.base import Fetch
from slackwater.feeds.http import FeedError, FeedResponse
from slackwater.feeds.secrets import guard_loggers, hide, scrub

try:
    import boto3
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
    from botocore.parsers import ResponseParserError
except ImportError:
    raise InputError("An aws or cloudwatch feed needs boto3: install slackwater[aws].") from None

_PRICING_REGION = "us-east-1"
"""One of the few regions that serve the price list, which covers all regions."""
_FOR_BOTO = frozenset(range(400, 500)) - {429}


class AwsClient:
    """Calls AWS APIs. If the connection has no keys, boto3's default credentials apply, such as a pod's role."""

    def __init__(self, request: Fetch, region: str, base_url: str | None) -> None:
        given = request.credentials
        if given.part("role_arn"):
            raise InputError("The connection's role_arn is not assumed. Give the worker that role, or use keys.")
        self._http, self._region, self._base_url = request.http, region, base_url
        self._clients: dict[str, Any] = {}
        self._reply: FeedResponse
        keys = (given.login, given.key, given.part("aws_session_token"))
        self._session = boto3.Session(*(key or None for key in keys), region, None, given.part("profile_name") or None)

    def call(self, service: str, operation: str, field: str, **query: Any) -> Any:
        """The whole reply, which must hold `field`."""
        try:
            found = getattr(self._client(service), operation)(**query)
        except NoCredentialsError:
            raise InputError(
                "AWS credentials were not found. Set the feed's conn_id, or give the worker a role."
            ) from None
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            raise FeedError(f"AWS answered {status}: {scrub(str(error))[:400]}", status) from None
        except ResponseParserError:
            raise (
                self._reply.unexpected("XML") if self._reply.status == 200 else self._http.refusal(self._reply)
            ) from None
        except BotoCoreError as error:
            raise FeedError(f"AWS: {scrub(str(error))[:400]}") from None
        if field not in found:
            raise self._reply.unexpected(field)
        return found

    def rows(self, service: str, operation: str, field: str, **query: Any) -> Iterator[Any]:
        while True:
            page = self.call(service, operation, field, **query)
            yield from page[field]
            if not page.get("NextToken"):
                return
            query["NextToken"] = page["NextToken"]

    def _client(self, service: str) -> Any:
        if service not in self._clients:
            region = _PRICING_REGION if service == "pricing" else self._region
            config = Config(retries={"mode": "standard", "total_max_attempts": 3})
            client = self._session.client(service, region, endpoint_url=self._base_url, config=config)
            client.meta.events.register("before-send", self._send)
            if found := self._session.get_credentials():
                hide(found.secret_key)
                hide(found.token or "")
            guard_loggers()
            self._clients[service] = client
        return self._clients[service]

    def _send(self, request: Any, **_: Any) -> Any:
        headers = {name: text.decode() if isinstance(text, bytes) else text for name, text in request.headers.items()}
        self._reply = reply = self._http.request(
            request.method, request.url, headers=headers, data=request.body, accept=_FOR_BOTO
        )
        body = HTTPResponse(io.BytesIO(reply.body), preload_content=False)
        return AWSResponse(request.url, reply.status, reply.headers, body)
