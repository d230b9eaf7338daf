"""Telling a volume's pods of something that only this package can see."""

from collections.abc import Callable

from bulkhead.model import Ending, PodRef, Volume

Warn = Callable[[PodRef, str, str], None]  # given an event's reason and message; never blocks


class Notices:
    def __init__(self) -> None:
        self.sink: Warn | None = None  # None without API access
        self.ended: Callable[[Ending], None] = lambda ending: None  # never blocks
        self.news_sink: Warn | None = None  # the same, for what is no problem

    def warn(self, volume: Volume, reason: str, problem: str) -> None:
        _send(self.sink, volume, reason, problem)

    def tell(self, volume: Volume, reason: str, news: str) -> None:
        _send(self.news_sink, volume, reason, news)


def _send(sink: Warn | None, volume: Volume, reason: str, text: str) -> None:
    for publication in volume.publications:
        if sink and publication.pod:
            sink(publication.pod, reason, f'Volume "{publication.name}" {text}')
