import csv

import pytest

from workflow import cli

OURS = """\
dataset,run,luminosityBlock,event,region,cut_trigger,jet0_pt,weight
"ttbb",1,7,123456789012,"signal",1,1234.5,0.00125
"ttbb",1,7,5,,0,,-0.5
"ttbb",2,7,5,"three_b",1,31.25,2
"""


@pytest.fixture
def compare_files(tmp_path, capsys):
    """Return a function that compares `OURS` with other content, and returns the exit status and the output."""

    def run_command(content, *options):
        (tmp_path / "ours.csv").write_text(OURS)
        (tmp_path / "theirs.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        status = cli.main(["sync", str(tmp_path / "ours.csv"), str(tmp_path / "theirs.csv"), *map(str, options)])
        return status, "".join(capsys.readouterr())

    return run_command


SPREADSHEET = """\
Synchronisation, round 2;;;;;
;;;;;
 Run ;Lumi;Event;Cut Trigger;jet0_pt;Weight
2;7;5;TRUE;31,25;2
1;7;123\xa0456\xa0789\xa0012;TRUE;1.234,5;1,25E-03
;;;;;
1;7;5;FALSE;#N/A;−0,5
""".replace("\n", "\r\n")


@pytest.mark.parametrize(
    "content",
    [
        OURS,
        SPREADSHEET.encode("utf-8-sig"),
        SPREADSHEET.replace(";", "\t").encode("utf-16"),
        ',evt,run,jet0_pt,other\n0,123456789012.0,1,"1,234.501",3\n1,5,1,nan,3\n2,5,2,31.25,3\n',
    ],
    ids=["same", "spreadsheet", "unicode text", "data frame"],
)
def test_equal_values_agree_in_any_layout(compare_files, content):
    status, output = compare_files(content)
    assert (status, "3 common event(s)" in output, "The files agree." in output) == (0, True, True)


def test_every_difference_is_written(compare_files, tmp_path):
    content = "run,event,region,jet0_pt,weight\n1,123456789012,=other,1240,0.00125\n1,5,,40,-0.5\n3,5,,1,1\n"
    status, output = compare_files(content, "--output", tmp_path)
    assert status == 1
    assert "2 common event(s) differ, in 2 column(s)" in output
    assert list(csv.reader((tmp_path / "sync_differences.csv").read_text().splitlines()))[1:] == [
        ["2:5", "event", "present", "absent"],
        ["3:5", "event", "absent", "present"],
        ["1:123456789012", "region", "signal", "'=other"],
        ["1:123456789012", "jet0_pt", "1234.5", "1240"],
        ["1:5", "jet0_pt", "(empty)", "40"],
    ]


@pytest.mark.parametrize(
    ("options", "expected_status"),
    [((), 1), (("--rtol", 0.0003), 1), (("--rtol", 0.0005), 0), (("--atol", 0.4), 1), (("--atol", 0.5), 0)],
)
def test_tolerances_decide_the_exit_status(compare_files, options, expected_status):
    assert compare_files(OURS.replace("1234.5", "1235"), *options)[0] == expected_status


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("event,weight\n1.23457E+11,1\n", "'1.23457E+11' in column event of data row 1"),
        ("event,weight\n5,1\n6,1O\n", "'1O' in column weight of data row 2"),
        ("event,weight\n5,1,2\n", "one cell for each name"),
        ("event,Weight,weight\n5,1,2\n", "2 columns named 'weight'"),
        ("number,weight\n5,1\n", "no header with a column 'event'"),
        (b"root\0\0\xff\xfe", "no header"),
    ],
)
def test_ambiguous_file_is_refused(compare_files, content, message):
    status, output = compare_files(content)
    assert (status, "tthcp: error:" in output, message in output) == (1, True, True)
