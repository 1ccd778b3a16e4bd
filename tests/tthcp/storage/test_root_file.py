import io

import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from tthcp.storage.root_file import RegularHistogram, encode_histograms

NAMES = st.text("ab~_α", min_size=1, max_size=4) | st.just("long" * 70)


@given(st.lists(st.tuples(st.lists(st.sampled_from("xyz"), max_size=3), NAMES), max_size=6), st.integers(0, 99))
def test_uproot_reads_every_histogram(entries, seed):
    rng = np.random.default_rng(seed)
    histograms = {}
    for directories, name in entries:
        bin_count = rng.integers(1, 5)
        histograms["/".join([*directories, name])] = RegularHistogram(
            rng.normal(size=bin_count), rng.random(bin_count), -1.0, 1 + rng.random()
        )
    file = uproot.open(io.BytesIO(encode_histograms(histograms)))
    assert set(file.keys(cycle=False, filter_classname="TH1D")) == set(histograms)
    for path, expected in histograms.items():
        stored = file[path]
        assert stored.name == stored.title == stored.axis().member("fTitle") == path.rpartition("/")[2]
        assert stored.values(flow=True).tolist() == [0, *expected.values, 0]
        assert stored.variances().tolist() == expected.variances.tolist()
        assert stored.axis().edges()[[0, -1]].tolist() == [expected.low, expected.high]
        assert stored.member("fTsumwx") == pytest.approx(expected.values @ stored.axis().centers())
        assert stored.member("fEntries") == pytest.approx(expected.values.sum() ** 2 / expected.variances.sum())


def test_uproot_can_add_to_the_file(tmp_path):
    path = tmp_path / "histograms.root"
    path.write_bytes(encode_histograms({"a/first": RegularHistogram(np.ones(2), np.ones(2), 0, 1)}))
    with uproot.update(path) as file:
        file["a/second"] = np.histogram([0.5])
    with uproot.open(path) as file:
        assert [file[name].values().sum() for name in ("a/first", "a/second")] == [2, 1]
        assert "TH1D" in file.file.streamers
