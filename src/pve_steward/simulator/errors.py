"""Refusals, in Proxmox's words."""


class ApiError(Exception):
    """Fails the request or, inside a task, becomes its verdict."""

    def __init__(self, message: str, status: int = 500, errors: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.errors = errors


class NotSimulated(ApiError):
    """Proxmox may well do this, but the simulator does not."""

    def __init__(self, what: str) -> None:
        super().__init__(f"not simulated: {what}", 501)
        self.what = what


def bad_params(errors: dict[str, str]) -> ApiError:
    return ApiError("Parameter verification failed.", 400, errors)


def bad_param(name: str, text: str) -> ApiError:
    return bad_params({name: text})


def denied(reason: str = "") -> ApiError:
    return ApiError(f"Permission check failed ({reason})" if reason else "Permission check failed", 403)
