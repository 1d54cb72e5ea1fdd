"""Keeps on the cluster the data sets that tasks still need."""

from __future__ import annotations  # Older Futures take no type argument.

import asyncio
import concurrent.futures
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from threading import Lock, Thread
from typing import Any

from distributed import Client, Future

from gradgap._paper.jobs.cluster.parcel import Parcel

Loader = Callable[[], Any]

_SECONDS_TO_FINISH_UPLOADS = 10


class Store:
    """Sends a data set to one worker, and again only if every copy is lost.

    Dask copies it from there to the other workers that need it.
    """

    def __init__(self, client: Client, loaders: Iterable[Loader]) -> None:
        self._client = client
        self._users = Counter(loaders)
        self._shipped: dict[Loader, Future[Parcel]] = {}
        self._shipping: defaultdict[Loader, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._uploads: set[asyncio.Task[Future[Parcel] | None]] = set()
        self._loading = Lock()

    async def get(self, load: Loader, worker: str) -> Future[Parcel] | None:
        """None if the data did not arrive. The loader's own error is raised."""
        async with self._shipping[load]:
            future = self._shipped.get(load)
            if future is None or future.status != "finished":
                upload = asyncio.create_task(self._upload(await self._pack(load), worker))
                self._uploads.add(upload)
                upload.add_done_callback(self._uploads.discard)
                if (future := await asyncio.shield(upload)) is not None:
                    self._shipped[load] = future
            return future

    def release(self, load: Loader) -> None:
        """One of the loader's tasks has ended."""
        self._users[load] -= 1
        if not self._users[load] and load in self._shipped:
            self._shipped.pop(load).release()

    async def close(self) -> None:
        """The scheduler never frees data that arrives after its client has left."""
        if self._uploads:
            await asyncio.wait(self._uploads, timeout=_SECONDS_TO_FINISH_UPLOADS)

    async def _pack(self, load: Loader) -> Parcel:
        parcel: concurrent.futures.Future[Parcel] = concurrent.futures.Future()

        def pack() -> None:
            with self._loading:
                if parcel.set_running_or_notify_cancel():
                    try:
                        parcel.set_result(Parcel.pack(load()))
                    except BaseException as error:
                        parcel.set_exception(error)

        # Not an executor's thread, which Ctrl-C would have to wait for.
        Thread(target=pack, daemon=True).start()
        return await asyncio.wrap_future(parcel)

    async def _upload(self, parcel: Parcel, worker: str) -> Future[Parcel] | None:
        try:
            future: Future[Parcel] = await self._client.scatter(
                parcel, workers=[worker], hash=False
            )
        except Exception:  # A worker's death takes many forms, depending on its moment.
            return None
        return future
