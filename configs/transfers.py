"""The settings of remote input and output."""

from pydantic import Field

from configs.documents import Section


class TransferSettings(Section):
    """The options for remote input and output."""

    timeout: int = Field(default=60, ge=1, le=3600)
    """Timeout of a request to a file server, in seconds."""
    retries: int = Field(default=5, ge=0, le=20)
    """Number of retries for a remote file, with a backoff of 1, 2, 4, … seconds. Each retry tries every replica."""
    redirectors: tuple[str, ...] = ()
    """XRootD redirectors, such as `root://xrootd-cms.infn.it`, at which any file under `/store` is looked up."""
    proxy_hosts: tuple[str, ...] = ()
    """HTTPS servers, as names or patterns such as `*.example.org`, to which the grid proxy is presented although no
    grid CA has signed their certificates."""
