"""Says at start-up what runs on nibkern, and what is left to vLLM."""

from collections import Counter

from vllm.logger import init_logger

import nibkern as nk

logger = init_logger("vllm.nibkern")  # vLLM prints only the loggers under its own name.


class Report:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str | None]] = Counter()

    def add(self, kind: str, obstacle: str | None = None) -> bool:
        """Counts one layer, and returns whether nibkern serves it."""
        self._counts[kind, obstacle] += 1
        return obstacle is None

    def log(self) -> None:
        served = [f"{kind} ({n})" for (kind, obstacle), n in self._counts.items() if not obstacle]
        logger.info("nibkern %s runs: %s", nk.__version__, ", ".join(served) or "nothing")
        for (kind, obstacle), count in self._counts.items():
            if obstacle:
                logger.warning("nibkern leaves to vLLM: %s (%d): %s", kind, count, obstacle)
