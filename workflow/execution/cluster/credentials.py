"""Checks of the grid proxy and the Kerberos ticket."""

import os
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

_RENEWAL_ADVICE = "Run `voms-proxy-init --voms cms --valid 168:00`, with the name of your experiment."


def get_proxy_path() -> Path:
    """Return the path at which grid tools expect the X.509 proxy."""
    return Path(os.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.getuid()}").absolute()


def find_proxy_problem(min_hours: float) -> str | None:
    """Return an error message, unless the proxy is private and valid for at least `min_hours`."""
    from cryptography import x509

    path = get_proxy_path()
    try:
        chain = x509.load_pem_x509_certificates(path.read_bytes())
    except FileNotFoundError:
        return f"there is no grid proxy at {path}. {_RENEWAL_ADVICE}"
    except OSError, ValueError:
        return f"{path} is not a readable grid proxy. {_RENEWAL_ADVICE}"
    expiry_time = min(certificate.not_valid_after_utc for certificate in chain)
    remaining_hours = (expiry_time - datetime.now(UTC)).total_seconds() / 3600
    if remaining_hours < min_hours:
        if remaining_hours <= 0:
            return f"the grid proxy {path} has expired. {_RENEWAL_ADVICE}"
        return (
            f"the grid proxy {path} expires in {remaining_hours:.1f} hours, and {min_hours:g} are needed. "
            f"{_RENEWAL_ADVICE}"
        )
    if path.stat().st_mode & 0o077:
        return f"other users can read the grid proxy {path}. Run `chmod 600` on it."
    return None


def find_kerberos_problem() -> str | None:
    """Return an error message, unless `klist` reports a valid ticket."""
    if shutil.which("klist") and subprocess.run(["klist", "-s"], capture_output=True, check=False).returncode == 0:
        return None
    return "there is no valid Kerberos ticket. Run `kinit`."
