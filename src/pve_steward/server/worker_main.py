"""Starts the worker process of a server that runs over stdio."""

import os
import sys

# -P keeps the host's working folder, which may be anybody's project, off the import path.
COMMAND = [sys.executable, "-P", "-m", "pve_steward.server.worker_main"]

if __name__ == "__main__":
    # Some hosts end all descendants of a server, whatever their group. A process whose parent has left is none.
    # This comes before the imports, since a host may strike while they load.
    if sys.platform != "win32" and os.fork():
        os._exit(0)

    import asyncio

    from pve_steward.server.worker_pipe import serve_the_pipe

    asyncio.run(serve_the_pipe())
