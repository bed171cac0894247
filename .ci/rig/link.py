"""A loopback port that leads to another, as a network does: with a delay, and to a place that can move."""

import asyncio
import contextlib
import threading


class Link:
    """`delay` is the seconds that a round trip takes. New connections go to `target`."""

    def __init__(self, target, delay=0.0):
        self.target, self.delay = target, delay
        self._dead = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        serving = asyncio.start_server(self._connect, "127.0.0.1", 0, backlog=1024)
        self._server = asyncio.run_coroutine_threadsafe(serving, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def lose(self, target):
        """What is sent to it vanishes from now on, and no connection is closed."""
        self._dead.add(target)

    async def _close(self):
        self._server.close()
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _connect(self, reader, writer):
        target = self.target
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
            await asyncio.gather(
                self._carry(reader, far_writer, target), self._carry(far_reader, writer, target)
            )

    async def _carry(self, reader, writer, target):
        with contextlib.closing(writer):
            while data := await reader.read(1 << 20):
                await asyncio.sleep(self.delay / 2)
                if target not in self._dead:
                    writer.write(data)
