"""What Claude Desktop runs, once uv has installed the wheel beside this file."""

import os

from pve_steward.cli.main import main

# For a field without a value, the host may pass on the manifest's placeholder.
for name, value in list(os.environ.items()):
    if value.startswith("${user_config."):
        del os.environ[name]

main(prog_name="pve-steward")
