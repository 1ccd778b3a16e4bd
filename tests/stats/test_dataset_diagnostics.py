import pytest

from stats import dataset_diagnostics
from tthcp.storage.summary import DatasetSummary


@pytest.mark.parametrize(
    ("key", "count", "severity", "size_text"),
    [
        ("muon_id: outside its range", 12, "note", "12 of 3,400 objects"),
        ("muon_id: outside its range", 340, "warning", "340 of 3,400 objects (10%)"),
        ("MET_pt: non-finite, event dropped", 100, "warning", "100 of 1,000 events"),
    ],
)
def test_count_severity_follows_fraction(key, count, severity, size_text):
    dataset = DatasetSummary.model_construct(
        skipped_files=(),
        notes=(),
        normalised=False,
        read=1000,
        counts={key: count},
        count_totals={"muon_id: outside its range": 3400},
    )
    (diagnostic,) = dataset_diagnostics.diagnose_dataset(dataset)
    assert diagnostic.severity == severity
    assert size_text in diagnostic.message
