"""Sessions of the older MCP protocol. The SDK limits only their sum, which one caller could use up."""

from mcp.server.auth.middleware.bearer_auth import AuthorizationContext
from mcp.server.streamable_http import StreamableHTTPServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

SESSIONS_PER_CALLER = 1000


class Sessions(StreamableHTTPSessionManager):
    def _admit_session(self, requestor: AuthorizationContext | None) -> StreamableHTTPServerTransport | None:
        """On None, the SDK answers 503, "Too many open sessions"."""
        if sum(owner == requestor for owner in self._session_owners.values()) >= SESSIONS_PER_CALLER:
            return None
        return super()._admit_session(requestor)
