"""Holds the connection to a scheduler, in a thread whose events the caller's thread delivers."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from queue import SimpleQueue
from threading import Thread

from distributed import Client
from distributed.comm.addressing import get_address_host_port, parse_address

from gradgap._errors import GradgapError, describe
from gradgap._paper.jobs.cluster.dispatch import Dispatcher
from gradgap._paper.jobs.task import Event, OnEvent, Task

_SECONDS_TO_CONNECT = 10


def run_on_cluster(tasks: Sequence[Task], on_event: OnEvent, address: str) -> None:
    events: SimpleQueue[Event | None] = SimpleQueue()
    stop = asyncio.Event()
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    connection = loop.create_task(_connected(tasks, events.put, address, stop))

    def serve() -> None:
        try:
            with runner:
                runner.run(asyncio.wait([connection]))
        finally:
            events.put(None)

    thread = Thread(target=serve, daemon=True)
    thread.start()
    try:
        while event := events.get():
            on_event(event)
    finally:
        with suppress(RuntimeError):  # The loop has ended by itself.
            loop.call_soon_threadsafe(stop.set)
        thread.join()
    connection.result()


async def _connected(
    tasks: Sequence[Task], on_event: OnEvent, address: str, stop: asyncio.Event
) -> None:
    """Stopping cancels the work, but never the goodbye that frees the cluster's memory."""
    async with AsyncExitStack() as stack:

        async def work() -> None:
            client = await _connect(address, stack)
            await Dispatcher(client, tasks, on_event).run()

        working = asyncio.create_task(work())
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        working.cancel()
        with suppress(asyncio.CancelledError):
            await working


async def _connect(address: str, stack: AsyncExitStack) -> Client:
    host, port = _host_and_port(address)
    try:
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            # Dask would retry a refused connection until the time is up.
            _, knock = await asyncio.open_connection(host, port)
            knock.close()
            client = Client(
                address, asynchronous=True, set_as_default=False, timeout=_SECONDS_TO_CONNECT
            )
            stack.push_async_callback(_close, client)
            await client
    except Exception as error:
        raise GradgapError(
            f"Cannot reach a Dask scheduler at {address} ({describe(error)}). "
            "Pass the address that `dask scheduler` prints after 'Scheduler at'."
        ) from error
    return client


async def _close(client: Client) -> None:
    with suppress(OSError):  # The scheduler may be gone.
        await client.close()


def _host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        if parse_address(address)[0] in ("tcp", "tls"):
            host, port = get_address_host_port(address)
            if host and 0 < port < 2**16:
                return host, port
    raise GradgapError(
        f"{address!r} is not the address of a Dask scheduler. It looks like tcp://HOST:8786."
    )
