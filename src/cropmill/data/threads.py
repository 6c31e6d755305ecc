"""Threads for reading and decoding."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def one_core() -> AbstractContextManager[object]:
    """Keeps torch from starting a team of threads under the calling one, which would spin while others need the cores.

    OpenMP's limit belongs to a thread. It takes effect at once, and lasts unless the result is used in a `with`.
    """
    torch.get_num_threads()  # torch sets the limit at a thread's first call, which must not come after ours
    return _openmp().limit(limits=1)


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    _openmp()  # found once, and not by every thread
    pool = ThreadPoolExecutor(threads, "cropmill", one_core)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def ahead[T](items: Iterable[T], count: int) -> Iterator[T]:
    """The same items, each one made `count` items before it is needed."""
    waiting: deque[T] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def in_parallel[T, R](work: Callable[[T], R], items: Sequence[T], threads: int, chunk: int = 32) -> Iterator[R]:
    """`map` on threads, in order, holding only a few chunks of results at a time."""
    with thread_pool(threads) as pool:
        futures = (pool.submit(list, map(work, items[at : at + chunk])) for at in range(0, len(items), chunk))
        for future in ahead(futures, 2 * threads):
            yield from future.result()
