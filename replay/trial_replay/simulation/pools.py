"""Other processes to run tasks in. Each gives a task's index and its result, as they finish."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from operator import call
from typing import Any, TypeVar, cast

from trial_ledger.errors import InputError, shown

CONNECT_SECONDS = 10

Answer = TypeVar("Answer")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def in_pool(tasks: Sequence[Callable[[], Answer]], workers: int) -> Iterator[tuple[int, Answer]]:
    """Deal the tasks out in turn, with a pipe from each worker.

    The standard pools share one pipe, and hang if a worker is ended while it writes to it.
    """
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    owed: dict[Connection, int] = {}
    with ExitStack() as cleanup:
        for worker in range(workers):
            share = list(enumerate(tasks))[worker::workers]
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(share, reader, writer), daemon=True)
            process.start()
            for step in (reader.close, process.join, process.terminate):
                cleanup.callback(step)
            writer.close()
            owed[reader] = len(share)
        while busy := [reader for reader, count in owed.items() if count]:
            for reader in cast(list[Connection], wait(busy)):
                owed[reader] -= 1
                try:
                    yield reader.recv()
                except EOFError as error:
                    raise RuntimeError("a worker ended early, perhaps out of memory") from error


def _work(
    share: list[tuple[int, Callable[[], object]]], reader: Connection, writer: Connection
) -> None:
    """Ctrl-C is the parent's to handle. If the parent is gone, the pipe breaks and this ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reader.close()
    with suppress(BrokenPipeError):
        for index, task in share:
            writer.send((index, task()))


def on_cluster(tasks: Sequence[Callable[[], Answer]], address: str) -> Iterator[tuple[int, Answer]]:
    """Closing the client releases whatever it has not finished."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: install 'trial-ledger[dask]'") from error
    dask: Any = distributed
    try:
        if not address.strip():
            raise ValueError("it is empty")
        client = dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"scheduler = {shown(address)}: {error}") from error
    with client:
        index_of = {client.submit(call, task, pure=False): at for at, task in enumerate(tasks)}
        for future in dask.as_completed(index_of, loop=client.loop):
            yield index_of.pop(future), future.result()
