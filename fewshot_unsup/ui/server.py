"""The browser host of the page: a loopback server that only the holder of its token can use."""

import errno
import secrets
import socket
from pathlib import Path
from string import Template

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from fewshot_unsup.ui.session import LabelingSession

HOST = "127.0.0.1"
_LOOPBACK_NAMES = (HOST, "localhost", "::1")
_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Renaming a class that has 200,000 labels takes about a quarter of this.
_MAX_BODY_BYTES = 100 * 2**20
_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}


def bind_socket(port: int = 0) -> socket.socket:
    """Return a listening loopback socket. Port 0 selects a free port.

    Raises:
        OSError: If `port` is in use.
    """
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise OSError(f"Port {port} is in use. Pass another --port, or omit it.") from error
    # Accepted sockets inherit this. Without it, Nagle's algorithm delays each reply by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class LabelingServer:
    """Serves a session on a socket from `bind_socket`. `url` is valid before `serve_forever` is called."""

    def __init__(self, session: LabelingSession, listener: socket.socket) -> None:
        token = secrets.token_urlsafe(32)
        app = create_app(session, token)
        # An access log would record the token.
        self._server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ws="none"))
        self._socket = listener
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}/?token={token}"

    def serve_forever(self) -> None:
        self._server.run([self._socket])

    def request_shutdown(self) -> None:
        self._server.should_exit = True


def create_app(session: LabelingSession, token: str) -> Starlette:
    """Return the ASGI application. It has no route that takes a path: images are requested by ID through /api."""

    async def get_page(request: Request) -> Response:
        nonce = secrets.token_urlsafe()
        policy = (
            f"default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; "
            "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        )
        html = Template((_STATIC_DIRECTORY / "index.html").read_text("utf-8")).substitute(nonce=nonce, token=token)
        return HTMLResponse(html, headers=_HEADERS | {"Content-Security-Policy": policy})

    async def get_script(request: Request) -> Response:
        return FileResponse(_STATIC_DIRECTORY / "page.js", media_type="text/javascript", headers=_HEADERS)

    async def post_request(request: Request) -> Response:
        try:
            message = msgspec.json.decode(await request.body())
        except (msgspec.DecodeError, RecursionError) as error:
            return PlainTextResponse(f"The request is not valid JSON: {error}", 400)
        reply = await run_in_threadpool(session.handle_request, message)
        return Response(msgspec.json.encode(reply), media_type="application/json", headers=_HEADERS)

    routes = [Route("/", get_page), Route("/page.js", get_script), Route("/api", post_request, methods=["POST"])]
    return Starlette(routes=routes, middleware=[Middleware(AccessMiddleware, token)], max_body_size=_MAX_BODY_BYTES)


class AccessMiddleware:
    """Rejects requests from other users of the machine (token), and from other web sites (`Host` and `Origin`)."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self.find_access_error(Request(scope))
        app = PlainTextResponse(error, 403) if error else self.app
        await app(scope, receive, send)

    def find_access_error(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        # The port is not checked, since an SSH tunnel may change it.
        if (host.rpartition(":")[0] or host).strip("[]") not in _LOOPBACK_NAMES:
            return "The Host header must be 127.0.0.1 or localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "Cross-origin requests are not allowed."
        # Not a cookie, which the browser would also send to every other port of this machine.
        token = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(token.encode(), self.token.encode()):
            return "The token is missing or wrong. Open the full URL that `fewshot-unsup label` printed."
        return None
