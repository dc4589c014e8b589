"""The entry point for vLLM, which needs no vLLM until it is turned on."""

import importlib.metadata
import sys

import pytest


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)  # Importing it now fails.
    monkeypatch.delenv("VLLM_USE_NIBKERN", raising=False)
    (entry,) = importlib.metadata.entry_points(group="vllm.general_plugins", name="nibkern")
    return entry.load()


def test_only_1_turns_it_on(register, monkeypatch):
    register()
    for value in ("", "0"):
        monkeypatch.setenv("VLLM_USE_NIBKERN", value)
        register()
    monkeypatch.setenv("VLLM_USE_NIBKERN", "1")
    with pytest.raises(ImportError, match="vllm"):
        register()


def test_another_value_is_refused(register, monkeypatch):
    monkeypatch.setenv("VLLM_USE_NIBKERN", "yes")
    with pytest.raises(ValueError, match="VLLM_USE_NIBKERN is 'yes', and must be 0 or 1"):
        register()
