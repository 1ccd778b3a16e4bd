"""The options with which files are read over HTTP(S), and the choice of the servers that see the grid proxy.

The proxy is a TLS client certificate, which names its owner. Its key never leaves this machine. It is presented only
to a server whose certificate a grid CA has signed, or whose name matches `transfers.proxy_hosts`. The choice is made
for each connection, so it holds for the target of a redirection too.
"""

import os
import ssl
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, override

import aiohttp

from configs.transfers import TransferSettings
from workflow.execution.cluster import credentials

_GRID_CA_DIRECTORIES = ("/etc/grid-security/certificates", "/cvmfs/grid.cern.ch/etc/grid-security/certificates")
# Whether the current request is to a server that no grid CA has signed.
_is_public_attempt = ContextVar("is_public_attempt", default=False)


def _find_grid_ca_directory() -> str | None:
    candidates = [os.environ["X509_CERT_DIR"]] if os.environ.get("X509_CERT_DIR") else _GRID_CA_DIRECTORIES
    return next(filter(os.path.isdir, candidates), None)


def _create_context(*, trusts_system: bool, ca_directory: str | None, proxy_path: Path | None) -> ssl.SSLContext:
    """Return a context that verifies servers and, if `proxy_path` holds a usable key, presents that proxy."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if trusts_system:
        context.load_default_certs()
    if ca_directory:
        context.load_verify_locations(capath=ca_directory)
    if proxy_path:
        # The password callback keeps OpenSSL from prompting for an encrypted key.
        context.load_cert_chain(proxy_path, password=lambda: b"")
    return context


class _ContextSelector(ssl.SSLContext):
    """Delegates each TLS connection to the context for its host. asyncio opens a connection with `wrap_bio`."""

    def configure_contexts(self, ca_directory: str | None, proxy_path: Path | None, patterns: tuple[str, ...]) -> None:
        """Create the contexts. `patterns` match the hosts that see the proxy whichever CA has signed them."""
        self._patterns = patterns
        self._public_servers: set[tuple[str, int | None]] = set()
        self._public_context = _create_context(trusts_system=True, ca_directory=ca_directory, proxy_path=None)
        self._listed_context = _create_context(trusts_system=True, ca_directory=ca_directory, proxy_path=proxy_path)
        self._grid_context = None
        if ca_directory and proxy_path:
            self._grid_context = _create_context(trusts_system=False, ca_directory=ca_directory, proxy_path=proxy_path)

    def _select_context(self, host: str) -> ssl.SSLContext:
        if any(fnmatchcase(host.lower(), pattern.lower()) for pattern in self._patterns):
            return self._listed_context
        if self._grid_context is None or _is_public_attempt.get():
            return self._public_context
        return self._grid_context

    @override
    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        return self._select_context(options["server_hostname"]).wrap_bio(*args, **options)

    async def send_request(
        self,
        request: aiohttp.ClientRequest,
        handler: Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]],
    ) -> aiohttp.ClientResponse:
        """Send `request` as aiohttp's middleware. If no grid CA has signed the server, send it without the proxy.

        TLS verifies the server before the client sends its certificate, so the first attempt discloses nothing.
        """
        host = (request.url.raw_host or "").rstrip(".")
        server = (host, request.url.port)
        if self._select_context(host) is not self._grid_context:
            return await handler(request)
        if server not in self._public_servers:
            try:
                return await handler(request)
            except aiohttp.ClientConnectorCertificateError:
                self._public_servers.add(server)
        with _is_public_attempt.set(True):
            return await handler(request)


@cache
def _create_selector(
    ca_directory: str | None, proxy_path: Path, patterns: tuple[str, ...], cache_key: object
) -> _ContextSelector:
    """Return the selector for these settings. `cache_key` changes when the proxy or the system's CAs do."""
    selector = _ContextSelector(ssl.PROTOCOL_TLS_CLIENT)
    try:
        selector.configure_contexts(ca_directory, None if credentials.find_proxy_problem(0) else proxy_path, patterns)
    except ssl.SSLError:
        selector.configure_contexts(ca_directory, None, patterns)
    return selector


def build_http_options(transfers: TransferSettings) -> dict[str, Any]:
    """Return the options of fsspec's HTTP file system."""
    proxy_path = credentials.get_proxy_path()
    proxy_change_time = proxy_path.stat().st_ctime_ns if os.path.exists(proxy_path) else None
    cache_key = (proxy_change_time, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    selector = _create_selector(_find_grid_ca_directory(), proxy_path, transfers.proxy_hosts, cache_key)
    timeout = aiohttp.ClientTimeout(sock_connect=transfers.timeout, sock_read=transfers.timeout)
    return {"ssl": selector, "client_kwargs": {"timeout": timeout, "middlewares": (selector.send_request,)}}


def describe_proxy_remedy() -> str:
    """Return what the user can do if an HTTPS server refuses access."""
    if problem := credentials.find_proxy_problem(0):
        return f"if the server needs a grid proxy, {problem.rstrip('.')}"
    return (
        "the grid proxy is presented only to servers that a CA in X509_CERT_DIR has signed, and to those in "
        "transfers.proxy_hosts"
    )
