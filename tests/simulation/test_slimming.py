import numpy as np
import pytest

from simulation.slimming import write_slim_file
from tests import support


@pytest.mark.slow
def test_slim_file_gives_identical_tables(shared_directory, run_tthcp, tmp_path):
    full_path = shared_directory / "samples/delphes/dilepton.root"
    slim_path = tmp_path / "slim.root"
    write_slim_file(full_path, slim_path, first_event_number=0)
    tables = {}
    for name, path in (("full", full_path), ("slim", slim_path)):
        dataset_list = support.write_single_dataset(tmp_path, [path], cp="matrix-element", sum_of_weights="events")
        tables[name] = support.read_table(
            run_tthcp("process", "--datasets", dataset_list, output=name).output, "sample"
        )
    assert len(tables["full"]["weight_odd"]) > 50
    np.testing.assert_equal(tables["full"], tables["slim"])
    assert slim_path.stat().st_size < full_path.stat().st_size / 20
