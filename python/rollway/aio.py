"""The same API for asyncio. It holds no logic: each call runs its blocking twin in a thread."""

import asyncio
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Generic, Self, SupportsFloat, TypeVar, Unpack

from rollway.client import Client, ClientOptions, PauseMode, Stream
from rollway.feed import TraceOptions
from rollway.gateway import Gateway, GatewayOptions
from rollway.groups import Group, GroupOptions
from rollway.link import Json, StrPath, in_thread
from rollway.process import Child
from rollway.session import Access, Session, SessionOptions
from rollway.trajectory import Trajectory, View

T = TypeVar("T")


async def _call(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(in_thread(work))


async def _complete(
    work: Callable[[], T], on_cancel: Callable[[Future[T], BaseException], object] | None = None
) -> T:
    """A cancellation goes on only once `work` has ended, and `on_cancel` has undone it."""
    future = in_thread(work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError as error:
        cancelled = error

    def settle() -> None:
        try:
            if on_cancel:
                on_cancel(future, cancelled)
        except Exception as failure:
            cancelled.add_note(f"meanwhile: {failure}")
        future.exception()

    await _call(settle)
    raise cancelled


class AsyncSession(Access):
    """See `Session`."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.id, session.url, session.key, session._withheld)
        self._session = session

    async def finish(
        self, reward: SupportsFloat | None = None, *, meta: Mapping[str, Any] | None = None
    ) -> None:
        await _complete(lambda: self._session.finish(reward, meta=meta))

    async def close(self) -> None:
        await _call(self._session.close)

    async def trajectory(self, view: View = "conversations") -> Trajectory:
        return await _call(lambda: self._session.trajectory(view))

    async def run(
        self, agent: Sequence[StrPath], timeout: float | None = None, **popen: Any
    ) -> int:
        return await self._see_out(self._session._launch("run", agent, popen), timeout)

    async def attach(
        self, command: Sequence[StrPath], timeout: float | None = None, **popen: Any
    ) -> int:
        return await self._see_out(self._session._launch("attach", command, popen), timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await _complete(lambda: self._session.__exit__(kind, error, trace))

    async def _see_out(self, child: Child, timeout: float | None) -> int:
        return await _complete(
            lambda: self._session._see_out(child, timeout), lambda *_: child.stop()
        )


class Opening:
    """A session to `await`, or to enter with `async with`."""

    def __init__(self, make: Callable[[], Session]) -> None:
        self._make = make

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSession:
        made = await _complete(
            self._make, lambda made, why: made.result().__exit__(None, why, None)
        )
        self._session = AsyncSession(made)
        return self._session

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._session.__aexit__(kind, error, trace)


class AsyncStream(Generic[T]):
    """See `Stream`. A wait that is cancelled loses nothing."""

    def __init__(self, stream: Stream[T]) -> None:
        self._stream = stream

    @property
    def cursor(self) -> str:
        return self._stream.cursor

    async def acknowledge(self) -> int:
        through = self.cursor
        return await _call(lambda: self._stream._client.acknowledge(through))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        since = time.monotonic()
        while (item := self._stream._take(since)) is None:
            if not (awaited := self._stream._feed.awaited(since)):
                raise StopAsyncIteration
            fetches = [asyncio.wrap_future(fetch) for fetch in awaited[0]]
            try:
                await asyncio.wait(fetches, timeout=awaited[1], return_when=asyncio.FIRST_COMPLETED)
            finally:
                # The fetches go on. Only their ties to this loop, which may close, are cut.
                for fetch in fetches:
                    fetch.cancel()
        return item


class AsyncClient:
    """See `Client`."""

    def __init__(
        self,
        url: str | Sequence[str],
        token: str | Sequence[str] | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        self._client = Client(url, token, **options)

    def session(self, **options: Unpack[SessionOptions]) -> Opening:
        return Opening(lambda: self._client.session(**options))

    def trace(self, **options: Unpack[TraceOptions]) -> AsyncStream[Trajectory]:
        return AsyncStream(self._client.trace(**options))

    def groups(self, **options: Unpack[GroupOptions]) -> AsyncStream[Group]:
        return AsyncStream(self._client.groups(**options))

    async def acknowledge(self, through: str, *, discard_skipped: bool = False) -> int:
        return await _call(
            lambda: self._client.acknowledge(through, discard_skipped=discard_skipped)
        )

    async def trajectory(self, session: str, view: View = "conversations") -> Trajectory:
        return await _call(lambda: self._client.trajectory(session, view))

    async def pause(self, mode: PauseMode = "drain", *, upstream: str | None = None) -> None:
        await _call(lambda: self._client.pause(mode, upstream=upstream))

    async def resume(
        self, weight_version: str | int | None = None, *, upstream: str | None = None
    ) -> None:
        await _complete(lambda: self._client.resume(weight_version, upstream=upstream))

    async def status(self) -> list[Json]:
        return await _call(self._client.status)

    def __repr__(self) -> str:
        return f"Async{self._client!r}"


class AsyncGateway(AsyncClient):
    """See `Gateway`."""

    _client: Gateway

    def __init__(self, **options: Unpack[GatewayOptions]) -> None:
        self._client = Gateway(**options)

    @property
    def url(self) -> str:
        return self._client.url

    @property
    def token(self) -> str:
        return self._client.token

    @property
    def pid(self) -> int:
        return self._client.pid

    @property
    def data(self) -> Path:
        return self._client.data

    async def start(self) -> Self:
        await _complete(self._client.start, lambda started, _: started.result().stop())
        return self

    async def stop(self) -> None:
        await _complete(self._client.stop)

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()
