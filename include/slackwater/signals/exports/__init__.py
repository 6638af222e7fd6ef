"""Turn a publisher's export, or any table of time and value, into a signals table.

Most publishers are a row of `publishers.LAYOUTS`. One that needs logic of its own is a module that follows
`request.Publisher`, and is listed in `converter.PUBLISHERS`.
"""

from slackwater.signals.exports.converter import ConversionResult, convert
from slackwater.signals.exports.request import ConvertOptions

__all__ = ["ConversionResult", "ConvertOptions", "convert"]
