"""What can go wrong, as exceptions that carry the gateway's own message."""

import json


class RollwayError(Exception):
    """The base of them all. `status` and `cause` are set when a gateway answered."""

    status: int | None = None
    cause: str | None = None


class BadRequest(RollwayError, ValueError):
    """An argument or a cursor is wrong."""


class Unauthorized(RollwayError):
    """The admin token is missing or wrong."""


class NotFound(RollwayError):
    """There is no such session or upstream."""


class Conflict(RollwayError):
    """The id is in use, or the session is already published with another reward."""


class Unavailable(RollwayError):
    """The gateway is down, or cannot write its store. Trying again later may work."""


class NotConnected(Unavailable):
    """The request was never sent, so it is safe to send again or elsewhere."""


class GatewayError(RollwayError):
    """Any other refusal, or an answer that is not a gateway's."""


class StartFailed(RollwayError):
    """The `rollway` program is missing, or ended before it was ready."""


class AgentLost(RollwayError):
    """The agent did not start, or its sandbox went. The rollout must not be graded."""


_BY_STATUS: dict[int, type[RollwayError]] = {
    400: BadRequest,
    401: Unauthorized,
    404: NotFound,
    409: Conflict,
    # A proxy in front of a gateway that is down gives 502 or 504.
    502: Unavailable,
    503: Unavailable,
    504: Unavailable,
}


def refusal(url: str, status: int, cause: str | None, body: bytes) -> RollwayError:
    try:
        message = json.loads(body)["error"]["message"]
    except (ValueError, KeyError, TypeError):
        message = f"{url} answered {status} {body[:200]!r}; is it a gateway's control address?"
    error = _BY_STATUS.get(status, GatewayError)(message)
    error.status, error.cause = status, cause
    return error
