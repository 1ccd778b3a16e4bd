import json
import os
import time

from tthcp.storage.directory import OutputDirectory
from workflow.outputs import lock


def test_second_run_is_refused_until_the_claim_expires(small_datasets, run_tthcp, tmp_path):
    with lock.hold_lock(OutputDirectory(str(tmp_path / "output"))):
        run_tthcp("process", "--datasets", small_datasets).assert_user_error("another run", os.getpid())
    claim = tmp_path / "output/.tthcp/claims/other.json"
    claim.write_text(json.dumps({"host": "another-node", "pid": 1, "started": 0}))
    run_tthcp("process", "--datasets", small_datasets).assert_user_error("another-node")
    os.utime(claim, (0, time.time() - lock.EXPIRE_SECONDS - 5))
    assert run_tthcp("process", "--datasets", small_datasets).status == 0
