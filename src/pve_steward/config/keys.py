"""The keys of HTTP clients."""

import hashlib
import secrets


def new_key() -> str:
    return f"pves_{secrets.token_urlsafe(32)}"


def key_hash(key: str) -> str:
    """A key is random, so a slow hash would protect nothing and cost every request."""
    return f"sha256:{hashlib.sha256(key.encode()).hexdigest()}"
