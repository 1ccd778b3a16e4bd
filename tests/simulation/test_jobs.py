from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import UserError
from configs.simulation import SimulationSettings
from processors.channels import DILEPTON, DIPHOTON
from simulation.jobs import load_delphes_card, plan_datasets
from simulation.processes import get_generator_setup


@given(st.integers(1, 500), st.integers(10, 200), st.integers(0, 10**12))
def test_jobs_split_events_evenly_by_charge_with_unique_seeds(event_count, events_per_job, seed):
    settings = SimulationSettings(
        events={"tth": event_count, "ttaa": 0}, events_per_job=events_per_job, seed=seed, angles=(0, -22.5)
    )
    plans = plan_datasets(get_generator_setup(DIPHOTON), settings)
    assert [plan.dataset for plan in plans] == ["tth_aa", "tth_aa_m22p5"]
    for plan in plans:
        for lepton in ("l+", "l-"):
            counts = [job.event_count for job in plan.jobs if lepton in job.cards["madspin_card.dat"]]
            assert sum(counts) == (event_count + 1) // 2
        assert max(job.event_count for job in plan.jobs) <= events_per_job
    cards = [card for plan in plans for job in plan.jobs for card in job.cards.values()]
    assert len(set(cards)) == len(cards)


def test_job_document_covers_every_field():
    job = plan_datasets(get_generator_setup(DILEPTON), SimulationSettings())[0].jobs[0]
    for field in fields(job):
        assert replace(job, **{field.name: "modified"}).to_document() != job.to_document()


def test_custom_card_inlines_sourced_files(tmp_path):
    (tmp_path / "card.tcl").write_text("first\n  source part.tcl\nlast")
    (tmp_path / "part.tcl").write_text("middle")
    settings = SimulationSettings(card=tmp_path / "card.tcl")
    assert load_delphes_card(get_generator_setup(DILEPTON), settings, None) == "first\nmiddle\nlast"


def test_custom_card_with_source_cycle_is_rejected(tmp_path):
    (tmp_path / "card.tcl").write_text("source card.tcl")
    with pytest.raises(UserError, match="sources itself"):
        load_delphes_card(get_generator_setup(DILEPTON), SimulationSettings(card=tmp_path / "card.tcl"), None)
