"""A process that holds the card for one library, and is replaced if it fails or runs late."""

import multiprocessing
import time
import traceback

_SECONDS_TO_EXIT = 3


class Worker:
    def __init__(self):
        self._process = self._pipe = None

    def run(self, seconds, generator, *arguments):
        """The last thing that `generator(*arguments)` yields in time, and why it stopped early."""
        if seconds <= 0:
            return None, "out of time"
        deadline, last = time.monotonic() + seconds, None
        if not self._process:
            self._start()
        try:
            self._pipe.send((generator, arguments))
            while self._pipe.poll(max(0, deadline - time.monotonic())):
                kind, value = self._pipe.recv()
                if kind == "end":
                    if value:  # An error may leave the card unusable for the process.
                        self.close()
                    return last, value
                last = value
            reason = "out of time"
        except (EOFError, OSError):
            reason = "its process died"
        self.close()
        return last, reason

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,))
        self._process.start()
        far_end.close()

    def close(self):
        if self._process:
            self._process.terminate()
            self._process.join(_SECONDS_TO_EXIT)
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe):
    while True:
        generator, arguments = pipe.recv()
        try:
            for value in generator(*arguments):
                pipe.send(("value", value))
        except Exception as error:
            traceback.print_exc()
            pipe.send(("end", f"it raised {type(error).__name__}"))
        else:
            pipe.send(("end", ""))
