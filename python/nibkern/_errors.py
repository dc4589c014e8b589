"""Statuses, and the exception that carries one."""

import enum


class Status(enum.IntEnum):
    """Why a call failed: nbk_status."""

    OK = 0
    INVALID = 1
    UNSUPPORTED = 2
    TOO_LARGE = 3
    OUT_OF_MEMORY = 4
    UNAVAILABLE = 5
    DEVICE_FAILURE = 6
    IO_FAILURE = 7
    BAD_FILE = 8
    TIMEOUT = 9


class Fault(enum.IntFlag):
    """The bits that ops set in their `device_status` word."""

    INDEX = 1
    CODE_TABLE = 2
    LOGITS = 4


class Error(RuntimeError):
    """A refused or failed call. Its text is the message, and `status` says which kind it is."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])
