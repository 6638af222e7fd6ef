"""Where sites and users are."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from slackwater.common.fields import Name, Section
from slackwater.config.profiles import Positive
from slackwater.errors import InputError

Continent = Literal["africa", "asia", "europe", "north-america", "oceania", "south-america"]
Milliseconds = Annotated[float, Field(ge=0, le=3_600_000)]


class Coordinates(Section):
    """A position on Earth."""

    latitude: Annotated[float, Field(ge=-90, le=90)]
    """Degrees north."""
    longitude: Annotated[float, Field(ge=-180, le=180)]
    """Degrees east."""


class Users(Section):
    """A group of an endpoint's users. It needs `site`, `location` or `rtt_ms`."""

    site: Name | None = None
    """The site that they are next to."""
    location: Coordinates | None = None
    continent: Continent | None = None
    """Their continent."""
    rtt_ms: dict[Name, Milliseconds] = Field(default_factory=dict)
    """Measured round trips to sites. The others are estimated from `location`."""
    share: Positive = 1
    """Their relative share of the requests."""

    @model_validator(mode="after")
    def _somewhere(self) -> Self:
        if self.site is None and self.location is None and not self.rtt_ms:
            raise InputError("say where these users are, with site, location or rtt_ms.")
        return self
