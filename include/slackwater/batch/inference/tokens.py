"""Add up the tokens that a batch's results report."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class TokenCount:
    input: int = 0
    output: int = 0
    uncounted: int = 0
    """The successful replies that report no usage."""

    def counting(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Pass the result lines on, and count each success."""
        for line in lines:
            if not (result := json.loads(line))["error"]:
                self._add(result["response"]["body"].get("usage"))
            yield line

    def _add(self, usage: Any) -> None:
        counts = {name: n for name, n in usage.items() if type(n) is int} if isinstance(usage, dict) else {}
        output = counts.get("completion_tokens", counts.get("output_tokens", 0))
        rest = counts["total_tokens"] - output if "total_tokens" in counts else None  # A reranker gives only a total.
        if (given := counts.get("prompt_tokens", counts.get("input_tokens", rest))) is None:
            self.uncounted += 1
        else:
            self.input, self.output = self.input + given, self.output + output

    def describe(self) -> str:
        unknown = f" No count came with {self.uncounted:,} of the replies." if self.uncounted else ""
        return f"Tokens: {self.input:,} input, {self.output:,} output, {self.input + self.output:,} in total.{unknown}"
