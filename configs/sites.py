"""The settings of a batch system."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from configs import documents
from configs.documents import Section


def _check_single_line(text: str) -> str:
    if not text.isprintable() or text.endswith("\\"):
        raise ValueError("it must be a single line")
    return text


def _check_no_shell_quoting(text: str) -> str:
    if set(text) & set("\"'$\\"):
        raise ValueError("it can't hold quotes, backslashes or $")
    return text


SingleLine = Annotated[str, AfterValidator(_check_single_line)]
Token = Annotated[str, Field(pattern=r"^[\w.,:@+-]+$")]
Port = Annotated[int, Field(ge=0, le=65535)]
JobFlavour = Literal["espresso", "microcentury", "longlunch", "workday", "tomorrow", "testmatch", "nextweek"]
_SYSTEM_SPECIFIC_KEYS = {"condor": ("job_flavour", "spool", "kerberos"), "slurm": ("queue", "account")}
# EOS's mount also shows /eos/user/b/bob as /eos/home-b/bob and /eos/home-io3/b/bob, and a project's space likewise.
_EOS_ALIAS = re.compile(r"/eos/(?:home(?:-\w+)?|(?:user|(?P<project>project))-\w+)(?:/\w(?=/))?/(?P<name>[^/].*)")


def _resolve_eos_alias(path: str) -> str:
    """Return the name under which EOS's XRootD servers know `path`. Any other path is returned as it is."""
    match = _EOS_ALIAS.fullmatch(path)
    return f"/eos/{match['project'] or 'user'}/{match['name'][0]}/{match['name']}" if match else path


class Site(Section):
    """An HTCondor or Slurm site, and the jobs in which Dask workers run there."""

    system: Literal["condor", "slurm"]
    """`condor` or `slurm`."""
    workers: int = Field(default=100, ge=1)
    """Maximum number of concurrent jobs, unless `--workers` is given. Each has one core."""
    memory_mb: int = Field(default=2000, ge=1)
    """Memory request of a job, in MB."""
    walltime_minutes: int | None = Field(default=None, ge=1)
    """Wall-time limit of a job. A job that ends is replaced."""
    job_flavour: JobFlavour | None = None
    """HTCondor at CERN: the wall-time limit by name, unless `walltime_minutes` is given."""
    queue: Token | None = None
    """Slurm's partition."""
    account: Token | None = None
    """Slurm's account."""
    host: Token | None = None
    """The name by which workers reach this machine; by default, its host name."""
    port: Port = 0
    """The scheduler's port; 0 for any free one."""
    worker_ports: tuple[Port, Port] | None = None
    """The first and last port on which workers may listen."""
    spool: bool = False
    """HTCondor: submit with `-spool`."""
    kerberos: bool = False
    """HTCondor: require a Kerberos ticket, and send it along."""
    proxy: Literal["required", "optional", "never"] = "optional"
    """Whether the grid proxy is needed and sent, when input or output is remote and outside `remote_paths`."""
    proxy_hours: PositiveFloat = 2
    """The proxy must be valid for at least this long."""
    image: Annotated[SingleLine, AfterValidator(_check_no_shell_quoting)] | None = None
    """An Apptainer image in which the workers run."""
    python: SingleLine | None = None
    """Python on the workers; by default, the one that runs tthcp. It needs tthcp's dependencies, not tthcp."""
    prologue: tuple[SingleLine, ...] = ()
    """POSIX shell commands that run before each worker."""
    directives: dict[Annotated[str, Field(pattern=r"^[\w.+-]+$")], SingleLine] = {}
    """Additional directives for the job file: `key = value` for HTCondor, `--key=value` for Slurm."""
    scratch: SingleLine | None = None
    """The parent of the run's scratch directory; by default, the temporary directory. Slurm's workers must see it."""
    local_paths: tuple[str, ...] = ()
    """Directories that workers don't share with this machine. Input or output there is rejected."""
    remote_paths: dict[str, str] = {}
    """Path prefixes, and the URLs that replace them in input and output."""
    start_minutes: PositiveFloat = 60
    """Timeout, in minutes, while no worker is running."""

    @model_validator(mode="after")
    def _check_system_specific_keys(self) -> Self:
        for system, keys in _SYSTEM_SPECIFIC_KEYS.items():
            for key in keys:
                if system != self.system and getattr(self, key):
                    raise ValueError(f"'{key}' is for {system} sites; use 'directives' for {self.system}")
        return self

    def to_worker_location(self, location: str) -> str:
        """Return `location` with its prefix replaced by the URL in `remote_paths`, if it has such a prefix."""
        for path in (location, _resolve_eos_alias(location)):
            for prefix, url in self.remote_paths.items():
                if path.startswith(prefix):
                    return url + path.removeprefix(prefix)
        return location


def load_site_presets() -> dict[str, Site]:
    """Return the bundled sites, by name."""
    return {name: Site(**site) for name, site in documents.read_document(Path(__file__).with_suffix(".yaml")).items()}
