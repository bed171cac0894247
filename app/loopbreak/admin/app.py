"""The proxy's own routes: health, stats, metrics, the dashboard, and the API that needs the admin token."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from importlib import resources

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from loopbreak import __version__
from loopbreak.admin.api_route import ApiRoute
from loopbreak.admin.changes import ChangeLog
from loopbreak.admin.control import ControlRoutes
from loopbreak.admin.conversations import ConversationRoutes
from loopbreak.admin.events import add_event_routes
from loopbreak.admin.false_alarms import add_false_alarm_routes
from loopbreak.admin.replies import HEADERS, problem, reply
from loopbreak.admin.spend import add_spend_routes
from loopbreak.admin.token import AdminToken
from loopbreak.events.hub import Hub
from loopbreak.proxy.services import Services
from loopbreak.store.base import StoreError
from loopbreak_detectors import ConfigError

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_READ = ("GET", "HEAD")


async def create_admin(services: Services, token: AdminToken, ready: Callable[[], bool]) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.token = token
    with contextlib.suppress(StoreError):  # `keep_stored` tries again.
        await token.refresh()
    for kind in (HTTPException, RequestValidationError, ConfigError, StoreError):
        app.add_exception_handler(kind, _explain)
    app.include_router(_api(services, ready))
    app.include_router(_open_routes(services.hub, ready, services.settings.workers))
    app.include_router(_dashboard())
    return app


def _api(services: Services, ready: Callable[[], bool]) -> APIRouter:
    """Returns the routes that need the admin token."""
    router = APIRouter(prefix="/loopbreak/api", route_class=ApiRoute)
    changes = ChangeLog(services.store, services.hub, services.controls.reach_workers)
    changes.add_routes(router)
    add_event_routes(router, services.hub, ready)
    ConversationRoutes(services, changes).add_routes(router)
    add_spend_routes(router, services)
    add_false_alarm_routes(router, services, changes)
    ControlRoutes(services, changes).add_routes(router)
    return router


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        if first["loc"] == ("body",):
            return problem(400, "the body must be a JSON object")
        return problem(400, f"{first['loc'][1]}: {first['msg']}")
    if isinstance(error, StoreError):
        return problem(503, f"the store is unavailable: {error}")
    return problem(400, str(error))


def _open_routes(hub: Hub, ready: Callable[[], bool], workers: int) -> APIRouter:
    """Returns the routes that hold no conversation text and need no token."""
    router = APIRouter()

    @router.api_route("/health", methods=list(_READ))
    async def health() -> Response:
        return reply({"status": "ok", "version": __version__})

    @router.api_route("/loopbreak/ready", methods=list(_READ))
    async def readiness() -> Response:
        # A probe must not wait for a store that hangs, so this is what the last sync found.
        return reply({"ready": ready(), "store": "ok" if hub.store_up else "down"}, 200 if ready() else 503)

    @router.get("/stats")
    async def stats() -> Response:
        report = await hub.stats.report()
        return reply(report if hub.store_up else report | {"store": "down"})

    @router.get("/metrics")
    async def metrics() -> Response:
        from loopbreak.events.metrics import exposition

        counts, streams = await hub.stats.scraped(), await hub.live.open_in_group()
        body = exposition(counts, streams, hub.store_up, of_process=workers == 1)
        return Response(body, headers=HEADERS, media_type="text/plain; version=0.0.4")

    return router


def _dashboard() -> APIRouter:
    router = APIRouter()
    folder = resources.files("loopbreak.admin") / "static"
    files = {file.name: file.read_bytes() for file in folder.iterdir() if file.name.split(".")[-1] in _TYPES}

    @router.get("/loopbreak")
    async def entrance() -> Response:
        # Relative, so that it holds behind a gateway that adds a prefix.
        return Response(status_code=307, headers={"location": "loopbreak/"})

    @router.api_route("/loopbreak/", methods=list(_READ))
    async def page() -> Response:
        return await asset("index.html")

    @router.get("/loopbreak/static/{name}")
    async def asset(name: str) -> Response:
        if name not in files:
            raise HTTPException(404, "Not Found")
        return Response(files[name], headers=HEADERS, media_type=_TYPES[name.split(".")[-1]])

    return router
