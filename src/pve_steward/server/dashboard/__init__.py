"""The dashboard, an MCP App: one page that holds its own style and script, and loads nothing."""

from functools import cache
from importlib.resources import files

EXTENSION = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>pve-steward</title>
<style>{style}</style>
<main><p class="quiet">Asking the cluster…</p></main>
<script type="module">{script}</script>
</html>
"""


@cache
def page() -> str:
    def read(*names: str) -> str:
        return "\n".join((files(__name__) / name).read_text(encoding="utf-8") for name in names)

    return PAGE.format(style=read("style.css"), script=read("parts.js", "charts.js", "views.js", "host.js"))
