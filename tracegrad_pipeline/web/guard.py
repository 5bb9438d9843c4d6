"""A POST here fires live tools, so every request must show that it comes from the operator."""

import base64
import ipaddress
import os
import secrets
from contextlib import suppress

from fastapi import HTTPException, Request

from tracegrad_pipeline.errors import Refusal

TOKEN_VARIABLE = "TRACEGRAD_SERVE_TOKEN"
_MIN_TOKEN_LENGTH = 16
_MAX_BODY_BYTES = 10_000_000
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def token_for(host: str) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if (token or not _is_loopback(host)) and len(token or "") < _MIN_TOKEN_LENGTH:
        raise Refusal(
            f"Serving on {host} needs a token of at least {_MIN_TOKEN_LENGTH} characters, since a request can "
            f"fire live tools. Set one: export {TOKEN_VARIABLE}=$(openssl rand -hex 32)"
        )
    return token or None


def _presented(authorization: str) -> bytes:
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        # What a browser sends from its own prompt: any user name, and the token as the password.
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode("latin-1") if scheme.lower() == "bearer" else b""


def rejection(request: Request, token: str | None) -> HTTPException | None:
    headers = request.headers
    host, origin = headers.get("host", ""), headers.get("origin")
    foreign_origin = origin is not None and origin not in (f"http://{host}", f"https://{host}")
    if foreign_origin or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return HTTPException(403, "Requests from another site's page are refused. Open the address directly.")
    # Without a token, a foreign name in Host means a page that rebound its DNS name to this machine.
    if token is None and not _is_loopback(request.url.hostname):
        return HTTPException(403, f"Use 127.0.0.1 or localhost, or set {TOKEN_VARIABLE}.")
    if token is not None and not secrets.compare_digest(_presented(headers.get("authorization", "")), token.encode()):
        challenge = {"WWW-Authenticate": 'Basic realm="tracegrad"'}
        return HTTPException(401, f"Send {TOKEN_VARIABLE} as a bearer token or a password.", challenge)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MAX_BODY_BYTES:
        return HTTPException(413, f"Send a Content-Length of at most {_MAX_BODY_BYTES:,} bytes.")
    return None
