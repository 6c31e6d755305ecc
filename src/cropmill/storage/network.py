"""What went wrong with a request, whichever library made it, and trying it again."""

import socket
import ssl
import time
from collections.abc import Callable, Iterator

from cropmill.errors import UserError

PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)  # seconds, before each further try
UNREACHED_TRIES = 3  # a machine that is simply offline is told soon
CUT_OFF, UNREACHED = "it was cut off", "there is no connection"
# The HTTP libraries share no base class, but they name their errors alike.
CUT_WORDS = "Protocol", "Payload", "Incomplete", "ChunkedEncoding", "Disconnected", "ConnectionClosed", "ReadError"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _status(error: BaseException) -> int | None:
    """Where requests and httpx, botocore, and aiohttp and urllib keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(response, "status_code", None) or getattr(error, "status", None)


def diagnosis(error: BaseException) -> tuple[str, bool] | None:
    """The cause in plain words, and whether it may pass. None if the network isn't at fault."""
    chain = list(_causes(error))
    names = " ".join(kind.__name__ for own in chain for kind in type(own).__mro__)
    for own in chain:
        if isinstance(own, ssl.SSLCertVerificationError):
            return f"the server's certificate isn't trusted ({getattr(own, 'verify_message', own)})", False
        if (status := _status(own)) and status >= 400:
            return f"the server answered {status}", status >= 500 or status in (408, 429)
    if any(isinstance(own, ssl.SSLError) and not isinstance(own, ssl.SSLEOFError) for own in chain):
        return "the server doesn't speak HTTPS as expected", False
    if any("Timeout" in type(own).__name__ for own in chain) or "timed out" in str(error):
        return "it timed out", True
    if any(isinstance(own, ConnectionRefusedError | socket.gaierror) for own in chain):
        return UNREACHED, True
    if any(word in names for word in (*CUT_WORDS, "ConnectionReset", "SSLEOF")):
        return CUT_OFF, True
    return (UNREACHED, True) if "Connect" in names else None


def persistently[T](attempt: Callable[[], T], progress: Callable[[], int] = int) -> T:
    """Tries again after a fault that may pass. The count of tries starts anew whenever `progress` is at a new high."""
    failures, furthest = 0, progress()
    while True:
        try:
            return attempt()
        except UserError:
            raise
        except Exception as error:
            reason, may_pass = diagnosis(error) or ("", False)
            failures, furthest = 1 if progress() > furthest else failures + 1, max(furthest, progress())
            if not may_pass or failures > (UNREACHED_TRIES - 1 if reason == UNREACHED else len(PAUSES)):
                raise
        time.sleep(PAUSES[failures - 1])
