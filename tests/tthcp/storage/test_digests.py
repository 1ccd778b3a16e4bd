import ast
import shutil
import subprocess
import sys

import pytest

from configs.settings import Settings
from processors.channels import CHANNELS
from tests import support
from tthcp import PACKAGES
from tthcp.storage import digests
from workflow.stages import cache_keys

MODULES = {
    ".".join(path.relative_to(support.ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (support.ROOT / package).rglob("*.py")
}


def list_hashed_modules(stage, channel="dilepton"):
    return digests.collect_code_digests(*cache_keys.list_code_modules(stage, Settings(channel=channel))).keys()


def iter_runtime_imports(node):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    for child in ast.iter_child_nodes(node):
        yield from iter_runtime_imports(child)


def test_import_scan_finds_what_the_parser_finds():
    for module, path in MODULES.items():
        expected = MODULES.keys() & iter_runtime_imports(ast.parse(path.read_text()))
        assert expected <= digests._scan_module(module, path)[1], module


def test_only_help_texts_are_left_out_of_the_settings_digest():
    def dump_without_docstrings(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(getattr(node, "body", None), list):
                node.body = [child for child in node.body if not ast.dump(child).startswith(("Expr(value=Con", "Pass"))]
        return ast.dump(tree)

    for module, path in MODULES.items():
        if module.startswith("configs."):
            source = path.read_text()
            stripped = digests._DOCSTRING.sub(lambda match: match[0].partition('"')[0] + "pass\n", source)
            assert dump_without_docstrings(stripped) == dump_without_docstrings(source), module


def test_every_kernel_is_in_a_table_key():
    kernel_modules = {module for module, path in MODULES.items() if "from reco.compiled import" in path.read_text()}
    kernel_modules = {module for module in kernel_modules if module.startswith("reco.")}
    assert len(kernel_modules) > 10
    assert (
        kernel_modules - {module for channel in CHANNELS for module in list_hashed_modules("candidates", channel)}
        == set()
    )


@pytest.mark.parametrize("channel", CHANNELS)
def test_table_key_has_no_code_of_later_stages(channel):
    later_packages = (
        "stats",
        "inference",
        "models",
        "tthcp.report",
        "tthcp.studies",
        "workflow.cli",
        "workflow.stages",
    )
    assert [module for module in list_hashed_modules("candidates", channel) if module.startswith(later_packages)] == []


@pytest.mark.parametrize(
    ("stage", "modules"),
    [
        ("train", {"torch", "inference.training.loop"}),
        ("fit", {"iminuit", "stats.likelihood", "stats.model_building", "stats.hepdata"}),
        ("report", {"matplotlib", "tthcp.report.page", "tthcp.report.fit_plots"}),
        ("reproduce", {"tthcp.studies.methods", "tthcp.studies.toy"}),
    ],
)
def test_stage_key_has_its_lazily_imported_code(stage, modules):
    assert modules <= list_hashed_modules(stage)


@pytest.mark.slow
def test_only_an_edited_kernel_reprocesses_root_files(small_datasets, tmp_path):
    for package in PACKAGES:
        shutil.copytree(support.ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("example"))
    command = [sys.executable, shutil.copy(support.ROOT / "run.py", tmp_path), "process", "--datasets", small_datasets]

    def edit_file(name, old, new):
        source = (tmp_path / name).read_text()
        assert old in source
        (tmp_path / name).write_text(source.replace(old, new, 1))

    subprocess.check_output(command, cwd=tmp_path)
    edit_file("workflow/cli/arguments.py", "files to process", "ROOT files to process")
    edit_file("configs/settings.py", '"""Integrated luminosity in fb⁻¹', '"""The luminosity in fb⁻¹')
    edit_file("tthcp/report/plots.py", "\nimport ", "\nEDITED = True\nimport ")
    edit_file("stats/likelihood.py", "\nimport ", "\nEDITED = True\nimport ")
    assert "process: up to date" in subprocess.check_output(command, cwd=tmp_path, text=True)
    edit_file("reco/dilepton/quartic.py", "\nimport ", "\nEDITED = True\nimport ")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stdout if line.startswith("process:"))
        process.kill()  # compiling the edited kernels would take a minute
    assert line == "process: 4 chunk(s), 0 done before\n"
