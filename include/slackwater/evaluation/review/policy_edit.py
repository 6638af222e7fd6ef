"""Put new weights into the text of policy.yaml, and change nothing else."""

from slackwater.config.editing import has_block, with_value
from slackwater.config.policy import Weights

_PATH = ("batch", "weights")
_NAMES = ("latency", "cost", "carbon")


def with_weights(text: str, old: Weights, new: Weights) -> str:
    """The caller must check the result, since anchors and merges can carry an edit further than was meant."""
    numbers = {name: int(weight) if (weight := getattr(new, name)) % 1 == 0 else weight for name in _NAMES}
    if not has_block(text, _PATH):  # The defaults were in force. Once one weight is written the others are 0.
        return with_value(text, _PATH, numbers, inline=True)
    for name, number in numbers.items():
        if getattr(old, name) != number:
            text = with_value(text, (*_PATH, name), number)
    return text
