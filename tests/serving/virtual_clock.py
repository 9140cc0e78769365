"""An event loop whose clock jumps to the next timer, so that minutes pass in no time."""

import asyncio
import functools
import selectors


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        assert self.now < 3600, "an hour has passed"
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)
        self._errors = []
        self.set_exception_handler(lambda _, context: self._errors.append(context))

    def time(self):
        return self._clock.now

    def finish(self):
        """Ends what still runs. Fails if any callback or task has raised unnoticed."""
        for task in (tasks := asyncio.all_tasks(self)):
            task.cancel()
        if tasks:
            self.run_until_complete(asyncio.wait(tasks))
        self.run_until_complete(self.shutdown_asyncgens())
        self.close()
        assert not self._errors


def on_virtual_clock(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        loop = VirtualLoop()
        try:
            loop.run_until_complete(test(*arguments, **fixtures))
        finally:
            loop.finish()

    return run
