"""How large a model is, worked out from its name and quantization."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

GB = 1e9
LARGE_GB = 30
UNKNOWN_LOAD_TIME = timedelta(minutes=5)

_START_SECONDS = 120
_SECONDS_PER_GB = 10
_CACHE_SHARE = 0.05
_RUNTIME_GB = 1.5
_EXPERT_SHARE = 0.79
"""Experts share their attention layers, so 8x7B has about 47 billion parameters and not 56."""
_USUAL_QUANTIZED_BITS = 4.85

# Bits per weight, scales included. The first match counts.
_BITS = {
    r"i?q1|tq[12]": 1.8,
    r"iq2": 2.3,
    r"q2": 3.0,
    r"iq3|q3[-_]k[-_]s": 3.4,
    r"q3": 3.9,
    r"iq4|mxfp4": 4.25,
    r"q4[-_]0|q4[-_]k[-_]s": 4.55,
    r"q4": _USUAL_QUANTIZED_BITS,
    r"q5": 5.6,
    r"q6": 6.55,
    r"q8": 8.5,
    r"fp8|int8|w8a\d+|8[-_]?bits?|eetq|modelopt": 8.2,
    r"awq|gptq|int4|nf4|(?:nv)?fp4|w4a\d+|4[-_]?bits?|bnb|bitsandbytes|marlin|exl[23]|compressed[-_]tensors": 4.55,
    r"gpt[-_]oss": 4.3,
    r"b?fp?16|b?float16|half": 16,
    r"fp?32|float32": 32,
}
# Billions of parameters, of models whose names give none, or only the active ones.
_BY_NAME = {
    r"llama-?4-scout": 109,
    r"llama-?4-maverick": 400,
    r"deepseek-(?:r1|v3)(?:[-.]\d+)?(?:$|/|\.gguf|-(?:gguf|awq|ud|i?q\d))": 671,
    r"kimi-k2": 1000,
}
_RELEASED_QUANTIZED = re.compile(r"deepseek-(?:r1|v3)|kimi-k2")
_START = r"(?<![\d.a-fx])"
_EXPERTS = re.compile(_START + r"(\d{1,3})x(\d{1,3}(?:\.\d)?)b(?![a-z])")
_BILLIONS = re.compile(r"(?:" + _START + r"|(?<=[a-z]\.)|(?<=llama))(\d{1,4}(?:\.\d{1,2})?|[01]_\d)b(?![a-z]|\d\w)")
_MILLIONS = re.compile(_START + r"(\d{2,3})m(?![a-z\d])")


@dataclass(frozen=True)
class ModelSize:
    weights_gb: float
    basis: str
    """How it was worked out, in words."""
    billions: float | None = None

    @property
    def gpu_gb(self) -> float:
        """The GPU memory needed with a short context. A long one needs more."""
        return self.weights_gb * (1 + _CACHE_SHARE) + _RUNTIME_GB

    @property
    def load_time(self) -> timedelta:
        return timedelta(minutes=round((_START_SECONDS + _SECONDS_PER_GB * min(self.weights_gb, 1e6)) / 60))

    def share_of(self, layers: int) -> float:
        """The share of the weights in `layers` layers, assuming the most layers that models of this size have."""
        billions = self.billions or self.weights_gb
        return min(layers / (126 if billions > 100 else 80 if billions > 20 else 48), 1) if layers > 0 else 1


def estimate(names: Sequence[str], quantization: str = "", unquantized: bool = False) -> ModelSize | None:
    """Uses the first name with a parameter count. With no quantization named: Q4, or 16 bits if `unquantized`."""
    names = [name.lower().partition("?")[0][-300:] for name in names if name]
    parts = [part for name in names for part in (name.rstrip("/").rpartition("/")[2], name)]
    if (billions := next(filter(None, map(_billions, parts)), None)) is None:
        return None
    if found := next(filter(None, map(_bits, (quantization.lower(), *parts))), None):
        bits, words = found[0], f"at {found[1]}"
    elif unquantized and not (billions > 600 and _RELEASED_QUANTIZED.search(" ".join(names))):
        bits, words = 16, "at 16 bits"
    else:
        bits, words = _USUAL_QUANTIZED_BITS, "even at Q4"
    return ModelSize(billions * bits / 8, f"{round(billions, 2):g}B {words}", billions)


def _billions(name: str) -> float | None:
    if known := next((billions for pattern, billions in _BY_NAME.items() if re.search(pattern, name)), None):
        return known
    if experts := _EXPERTS.search(name):
        return round(float(experts[2]) * (1 + (int(experts[1]) - 1) * _EXPERT_SHARE))
    if plain := _BILLIONS.search(name):
        return float(plain[1].replace("_", "."))
    return int(small[1]) / 1000 if (small := _MILLIONS.search(name)) else None


def _bits(name: str) -> tuple[float, str] | None:
    for pattern, bits in _BITS.items():
        if match := re.search(rf"(?<![a-z\d])(?:{pattern})(?![a-z\d])", name):
            return bits, "MXFP4" if match[0].startswith("gpt") and match[0].endswith("oss") else match[0].upper()
    return None
