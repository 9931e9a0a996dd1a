"""The process in which tasks run: it answers pickled calls from its worker, one at a time."""

import contextlib
import faulthandler
import os
import pickle
import sys
import time
import traceback
from multiprocessing.connection import Connection

from hepsom.errors import HepsomError
from hepsom.work import Outcome


def perform(call: bytes) -> Outcome:
    start = time.perf_counter()
    try:
        result = pickle.dumps(pickle.loads(call)())
    except HepsomError as error:
        return Outcome(refusal=error)
    except Exception as error:
        return Outcome(crash=f"{type(error).__name__}: {error}", details=traceback.format_exc())
    return Outcome(result=result, seconds=time.perf_counter() - start)


def main(descriptor: int) -> None:
    faulthandler.enable()
    os.set_inheritable(descriptor, False)  # a program that a task starts must not hide this one's death
    worker = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            worker.send(perform(worker.recv_bytes()))


if __name__ == "__main__":
    main(int(sys.argv[1]))
