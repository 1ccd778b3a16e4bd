import sys

from simulation import install


def test_installer_rejects_non_empty_directory(tmp_path, monkeypatch, capsys):
    (tmp_path / "thesis.tex").write_text("unrelated")
    monkeypatch.setattr(sys, "argv", ["install", str(tmp_path)])
    assert install.main() == 1
    assert "Give a new directory" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
