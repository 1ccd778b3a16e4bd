"""The list of certified luminosity blocks."""

import itertools
import json
import pickle

import numpy as np
import pytest

from configs.errors import UserError
from processors.lumi_mask import CertifiedBlocks


@pytest.mark.slow
def test_pickled_mask_matches_unsorted_overlapping_ranges(tmp_path):
    ranges_by_run = {7: [[12, 14], [0, 3], [2, 2], [4, 5], [13, 17], [9, 8]], 8: [], 9: [[19, 2**32 - 1]]}
    path = tmp_path / "certified.json"
    path.write_text(json.dumps(ranges_by_run))
    pickled = pickle.dumps(CertifiedBlocks.from_file(path))
    path.unlink()
    pairs = list(itertools.product(range(6, 11), range(22)))
    expected = [any(first <= block <= last for first, last in ranges_by_run.get(run, [])) for run, block in pairs]
    runs, blocks = np.array(pairs).T
    assert pickle.loads(pickled).is_certified(runs, blocks).tolist() == expected


@pytest.mark.parametrize("text", ["[]", "{}", '{"7": [1, 2]}', '{"7": [[1]]}', '{"a": [[1, 2]]}', '{"7": [[-1, 2]]}'])
def test_malformed_list_is_rejected(tmp_path, text):
    path = tmp_path / "certified.json"
    path.write_text(text)
    with pytest.raises(UserError, match="must map each run"):
        CertifiedBlocks.from_file(path)
