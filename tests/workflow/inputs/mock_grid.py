"""A Rucio server and storage sites on a loopback port.

The replies have the fields, content type and error headers that Rucio 42's server gives in `list_files`,
`list_replicas` and `list_dids`. As there, the reply on replicas omits a file that has none.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

SITES = ("T1_US_FNAL_Disk", "T2_CH_CERN", "T2_DE_DESY")
TAPE_SITE = "T1_US_FNAL_Tape"


@dataclass
class GridFile:
    """A file's content, the sites at which Rucio lists it, and those of them that answer with an error."""

    path: Path
    sites: tuple[str, ...] = SITES
    failing_sites: tuple[str, ...] = ()


@dataclass
class MockGrid:
    """The catalogue, with each dataset's files by logical name, and the requests that the server has received."""

    datasets: dict[str, dict[str, GridFile]] = field(default_factory=dict)
    rucio_requests: list[str] = field(default_factory=list)
    read_sites: list[str] = field(default_factory=list)
    accepts_proxy: bool = True
    url: str = ""

    def add_dataset(self, name, paths, **options):
        """Add the files `paths` under the logical names that CMS would give them, and return those names."""
        _, primary_name, processed_name, tier = name.split("/")
        campaign, processing = processed_name.split("-", 1)
        directory = f"/store/mc/{campaign}/{primary_name}/{tier}/{processing}/280000"
        self.datasets[name] = {f"{directory}/{Path(path).name}": GridFile(Path(path), **options) for path in paths}
        return list(self.datasets[name])

    def build_site_map(self):
        """Return the map in coffea's `.sites_map.json`, in which a site has either a prefix or rules."""
        site_map = {site: f"{self.url}/sites/{site}" for site in SITES}
        return site_map | {"T2_DE_DESY": {"/+store/(.*)": f"{self.url}/sites/T2_DE_DESY/store/$1"}}


def _describe_replicas(name, file):
    pfns = {f"davs://{site}.invalid:1094{name}": site for site in file.sites}
    details = {"rse_id": "0" * 32, "volatile": False, "domain": "wan", "priority": 1, "client_extract": False}
    return {
        "scope": "cms",
        "name": name,
        "bytes": file.path.stat().st_size,
        "md5": None,
        "adler32": "00000001",
        "pfns": {
            pfn: details | {"rse": site, "type": "TAPE" if site == TAPE_SITE else "DISK"} for pfn, site in pfns.items()
        },
        "rses": {site: [pfn] for pfn, site in pfns.items()},
        "states": dict.fromkeys(file.sites, "AVAILABLE"),
    }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_arguments):
        pass

    def _send_reply(self, status, content=b"", headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _send_records(self, records):
        content = "".join(json.dumps(record) + "\n" for record in records).encode()
        self._send_reply(200, content, {"Content-Type": "application/x-json-stream"})

    def _send_error(self, status, class_name, message):
        error = {"ExceptionClass": class_name, "ExceptionMessage": message}
        self._send_reply(status, json.dumps(error).encode(), error | {"Content-Type": "application/json"})

    def _send_file(self, site, name):
        grid = self.server.grid
        file = next((files[name] for files in grid.datasets.values() if name in files), None)
        if file is None or site not in file.sites or site in file.failing_sites:
            self._send_reply(404)
            return
        grid.read_sites.append(site)
        content = file.path.read_bytes()
        if match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start = int(match[1])
            part = content[start : int(match[2]) + 1]
            self._send_reply(206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"})
        else:
            self._send_reply(200, content)

    def do_GET(self):
        grid = self.server.grid
        url = urlsplit(self.path)
        if match := re.fullmatch(r"/sites/(\w+)(/store/.*)", url.path):
            self._send_file(*match.groups())
            return
        grid.rucio_requests.append(self.path)
        if url.path == "/auth/x509_proxy" and grid.accepts_proxy:
            self._send_reply(200, headers={"X-Rucio-Auth-Token": "token"})
        elif self.headers.get("X-Rucio-Auth-Token") != "token":
            self._send_error(401, "CannotAuthenticate", "Cannot authenticate with given credentials")
        elif url.path == "/dids/cms/dids/search":
            pattern = re.search(r"""name["']: ["']([^"']+)""", parse_qs(url.query)["filters"][0])[1]
            self._send_records(name for name in grid.datasets if fnmatchcase(name, pattern))
        elif (name := unquote(url.path.split("/")[3])) in grid.datasets:
            self._send_records(
                {"scope": "cms", "name": file_name, "bytes": file.path.stat().st_size, "adler32": "00000001"}
                for file_name, file in grid.datasets[name].items()
            )
        else:
            self._send_error(404, "DataIdentifierNotFound", f"Data identifier 'cms:{name}' not found")

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        assert self.path == "/replicas/list"
        self.server.grid.rucio_requests.append(self.path)
        (identifier,) = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["dids"]
        files = self.server.grid.datasets[identifier["name"]]
        self._send_records(_describe_replicas(name, file) for name, file in files.items() if file.sites)


def start_server():
    """Start a server in a thread, and return it. Its `grid` is the `MockGrid` that it serves."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.grid = MockGrid(url=f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    return server
