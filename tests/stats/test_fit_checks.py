import pytest


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("dilepton.fit.axes=[{observable: delta_phi_ll_tt, edges: [-3, 0, 1, 3]}]", "symmetric about 0"),
        ("dilepton.fit.axes=[{observable: delta_phi_ll_tt, quantiles: [0.3, 0.5]}]", "symmetric about 0.5"),
        ("dilepton.fit.axes=[{observable: met}]", "either edges or quantiles"),
        ("dilepton.fit.axes=[{observable: met, quantiles: [0, 0.5]}]", "inside (0, 1)"),
        ("dilepton.fit.asymmetries=[m_tt]", "'m_tt' is not CP-odd"),
        ("statistics.toys=10", "raise toys"),
        ("statistics={toys: 1000, method: summed}", "joint likelihood"),
    ],
)
def test_command_rejects_invalid_fit_settings(run_tthcp, assignment, message):
    run_tthcp("fit", "--set", assignment).assert_user_error(message)
