import pytest

from workflow import stage_table


@pytest.mark.parametrize(
    ("target", "unneeded", "expected"),
    [
        ("process", (), ["process"]),
        ("unfold", (), ["process", "train", "infer", "unfold"]),
        ("fit", ("train", "infer"), ["process", "fit"]),
        ("report", ("unfold",), ["process", "train", "infer", "fit", "report"]),
        ("reproduce", (), ["process", "train", "infer", "reproduce"]),
        ("simulate", (), ["simulate"]),
    ],
)
def test_required_stages_precede_their_target(target, unneeded, expected):
    assert stage_table.list_required_stages(target, unneeded) == expected


def test_study_becomes_stale_with_the_scores_but_not_the_fit():
    assert stage_table.has_ancestor("study-roc", "train")
    assert not stage_table.has_ancestor("study-roc", "fit")
