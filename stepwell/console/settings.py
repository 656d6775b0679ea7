"""The console's settings, and the variables that they come from."""

import ipaddress
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from stepwell.home import home

PORT = 8400
SHORTEST_SECRET = 32


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def origin_of(url: str) -> str:
    """A URL's origin, as a browser writes it in the Origin header."""
    parts = urlsplit(url.lower())
    usual = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual)}"


def variable(name: str) -> str:
    return f"STEPWELL_CONSOLE_{name.upper()}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The console's settings. Each but `home` has a variable, such as STEPWELL_CONSOLE_JWKS_URL."""

    host: str = "127.0.0.1"
    port: int = PORT
    url: str | None = None
    """Where browsers reach the console, if not at its host and port."""
    temporal_ui_url: str | None = None
    secret: str | None = field(default=None, repr=False)
    jwks_url: str | None = None
    jwt_key: str | None = field(default=None, repr=False)
    jwt_algorithms: tuple[str, ...] = ()
    jwt_issuer: str | None = None
    jwt_audience: str | None = None
    id_claim: str = "sub"
    roles_claim: str = "roles"
    tenant_claim: str | None = None
    """The claim that names a person's tenant. A token without it has no tenant."""
    attribute_claims: tuple[str, ...] = ()
    proxy_header: str | None = None
    reviewer_role: str = "reviewer"
    """What it takes to decide a review that names no role and no reviewer."""
    auditor_role: str = "auditor"
    service_role: str = "service"
    operator_role: str = "operator"
    """What it takes to resume, cancel and undo the runs of others that one may see."""
    home: Path = field(default_factory=home)

    @classmethod
    def from_env(cls, **given: Any) -> Self:
        """Read the variables. Arguments other than None win. Raises ValueError, naming the variable."""
        found: dict[str, Any] = {}
        for each in fields(cls):
            text = os.environ.get(variable(each.name), "").strip()
            if not text or each.name == "home":
                continue
            found[each.name] = text
            if each.default == ():
                found[each.name] = tuple(text.replace(",", " ").split())
            elif each.name == "port":
                found["port"] = int(text) if text.isdecimal() else -1
        return cls(**found | {name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65_535:
            raise ValueError(f"{variable('port')} must be a number up to 65535.")
        for name in ("url", "temporal_ui_url", "jwks_url"):
            parts = urlsplit(getattr(self, name) or "https://unset")
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError(f"{variable(name)} must begin with https:// or http://.")
            if name == "jwks_url" and parts.scheme == "http" and not is_loopback(parts.hostname):
                raise ValueError(f"{variable(name)} must use https, unless it is on loopback.")
        if self.secret and len(self.secret) < SHORTEST_SECRET:
            raise ValueError(f"{variable('secret')} needs {SHORTEST_SECRET} characters or more.")
        keys = f"{variable('jwks_url')} or {variable('jwt_key')}"
        if self.jwks_url and self.jwt_key:
            raise ValueError(f"Set {keys}, not both.")
        if self.takes_tokens and not (self.jwt_issuer and self.jwt_audience):
            raise ValueError(
                f"Set {variable('jwt_issuer')} and {variable('jwt_audience')}, "
                "or tokens that were meant for other services would be let in."
            )
        if self.proxy_header and not self.takes_tokens:
            raise ValueError(f"{variable('proxy_header')} needs {keys}, to check its tokens.")

    @property
    def takes_tokens(self) -> bool:
        return bool(self.jwks_url or self.jwt_key)

    @property
    def prefix(self) -> str:
        """The path of `url`, without a final slash."""
        path = urlsplit(self.url or "").path.strip("/")
        return path and f"/{path}"

    @property
    def address(self) -> str:
        """The console's origin for a browser, without a final slash."""
        host = "127.0.0.1" if self.host in ("0.0.0.0", "::") else self.host
        host = f"[{host}]" if ":" in host else host
        return origin_of(self.url or f"http://{host}:{self.port}")
