"""ASGI middleware that rejects requests from other pages in the user's browser.

Listening on loopback excludes other machines, but not cross-site requests or DNS rebinding.
"""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK_NAMES = ("127.0.0.1", "localhost")

SECURITY_HEADERS = {
    # No resource loads from another origin. Shiny needs its inline scripts and styles, and evaluates conditions.
    "Content-Security-Policy": (
        "default-src 'self' 'unsafe-inline' 'unsafe-eval'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def restrict_to_same_origin(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that it serves only requests from its own page, and sends `SECURITY_HEADERS`."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        if scope["type"] == "lifespan" or _is_allowed_request(scope):
            handler = app
        elif scope["type"] == "websocket":
            handler = WebSocketClose()
        else:
            handler = PlainTextResponse(
                "The lab accepts only same-origin requests to 127.0.0.1 or localhost.", 403
            )
        await handler(scope, receive, send_with_headers)

    return handle_request


def _is_allowed_request(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # Another site can resolve its own name to loopback. The port may differ, as it does through an SSH tunnel.
    if host.partition(":")[0] not in LOOPBACK_NAMES:
        return False
    if "origin" in headers or scope["type"] == "websocket":
        return headers.get("origin") == f"http://{host}"
    is_navigation = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    return is_navigation or headers.get("sec-fetch-site", "none") in ("none", "same-origin")
