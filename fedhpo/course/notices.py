"""Warnings that a search would otherwise repeat for each of its trials."""

import logging


class Notices:
    """Logs one warning for each subject."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, message: str, subject: str | None = None, level: int = logging.WARNING) -> None:
        """Log `message`, unless its subject (by default the message itself) has come up before."""
        if (subject or message) not in self._given:
            self._given.add(subject or message)
            logging.getLogger("fedhpo").log(level, message)
