"""Where a worker process starts and ends. Even its imports and its exit would disturb another job's timing."""

import os
import pickle
import sys
from multiprocessing.connection import Connection

from infersweep.execution import leases


def enter(pipe: Connection, arguments: bytes) -> None:
    with leases.shared_host():
        from infersweep.execution.worker import serve

        shard, workspace = pickle.loads(arguments)
    serve(pipe, shard, workspace)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # Unloading torch takes a second, and the lease has ended.
