"""Counts of the objects that a correction doesn't cover."""

from collections import Counter

import numpy as np
import pytest

from configs.errors import UserError
from processors.corrections import counts

KEY = "sf: outside its range"


def test_coverage_is_checked_on_summed_chunks():
    diagnostic_counts = Counter()
    counts.record_count(diagnostic_counts, KEY, np.ones(15, bool))
    counts.check_coverage("sample", diagnostic_counts)
    counts.record_count(diagnostic_counts, KEY, np.arange(15) < 3)
    with pytest.raises(UserError, match=r"'sample': 60% of the objects .* 'sf'"):
        counts.check_coverage("sample", diagnostic_counts)
    counts.record_count(diagnostic_counts, KEY, np.zeros(70, bool))
    summary = counts.summarize_counts("sample", diagnostic_counts, is_blind=False)
    assert summary == {"counts": {KEY: 18}, "count_totals": {KEY: 100}}


def test_blind_summary_omits_totals():
    diagnostic_counts = Counter()
    counts.record_count(diagnostic_counts, KEY, np.arange(100) < 18)
    assert "100" not in str(counts.summarize_counts("sample", diagnostic_counts, is_blind=True))
