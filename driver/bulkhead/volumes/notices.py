"""Telling a volume's pods of something that only this package can see."""

from collections.abc import Callable

from bulkhead.model import Ending, PodRef, Volume

Warn = Callable[[PodRef, str, str], None]  # given an event's reason and message; never blocks


class Notices:
    def __init__(self) -> None:
        self.sink: Warn | None = None  # None without API access
        self.ended: Callable[[Ending], None] = lambda ending: None  # never blocks

    def warn(self, volume: Volume, reason: str, problem: str) -> None:
        for publication in volume.publications:
            if self.sink and publication.pod:
                self.sink(publication.pod, reason, f'Volume "{publication.name}" {problem}')
