"""The console's HTML pages. They leave all authorization to `console.service` and `console.listing`."""

from pathlib import Path

from fastapi import APIRouter

from stepwell.console.pages import inbox_routes, list_routes, review_routes, run_routes
from stepwell.console.pages.responses import error_page

STATIC = Path(__file__).parent / "static"

router = APIRouter(include_in_schema=False)
for _routes in (inbox_routes, review_routes, run_routes, list_routes):
    router.include_router(_routes.router)

__all__ = ["STATIC", "error_page", "router"]
