"""Runs locust's command, and leaves without Python's own shutdown.

That shutdown stops grpc's threads wherever they are, and then has `tritonclient`'s finalizers close
their channels. One of them can wait for ever on a lock that such a thread was holding.
"""

import os
import sys
import warnings

# Locust turns on warnings about its own imports, which would stand ahead of the summary.
with warnings.catch_warnings(record=True):
    from locust.main import main

if __name__ == "__main__":
    try:
        main()
    except SystemExit as end:
        if not isinstance(end.code, int):
            raise
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(end.code)
