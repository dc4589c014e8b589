"""The plugin for vLLM, which finds it by its entry point. VLLM_USE_NIBKERN=1 turns it on."""

import os

SETTING = "VLLM_USE_NIBKERN"


def register() -> None:
    """vLLM calls this in each of its processes."""
    value = os.environ.get(SETTING) or "0"
    if value not in ("0", "1"):
        raise ValueError(f"{SETTING} is {value!r}, and must be 0 or 1")
    if value == "1":
        from ._plugin import install

        install()
