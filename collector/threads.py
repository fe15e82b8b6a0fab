"""A few blocking calls at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(work: Callable[[Item], Result], items: Iterable[Item], at_once: int) -> Iterator[Result]:
    """In order, and no more than `at_once` ahead. A pool's threads would hold up Ctrl-C until they end."""

    def run(item: Item, future: Future[Result]) -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(Future())
        Thread(target=run, args=(item, running[-1]), daemon=True).start()
        if len(running) >= at_once:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
