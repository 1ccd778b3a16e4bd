"""Inputs and assertions for the tests of invertible transformations."""

import torch

from models.splines import wrap_angle

PERIODIC = (False, True, False, True, False)


def perturb_parameters(module, scale=0.15):
    """Return `module` in float64 with random parameters. As initialised it is the identity, which tests nothing."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in module.double().named_parameters():
            noise = torch.randn_like(parameter)
            if not name.endswith("variance"):
                parameter += scale * noise
    return module.eval()


def sample_points(periodic, point_count):
    values = 3 * torch.randn(len(periodic), point_count, dtype=torch.float64)
    return torch.where(torch.tensor(periodic)[:, None], wrap_angle(values), values)


def assert_bijection(forward, inverse, x):
    """Assert that `inverse` inverts `forward(x, event_indices)`, whose log-determinant must match autograd's."""
    latent, log_determinant = forward(x, slice(None))
    assert (latent - x).abs().mean() > 0.1
    torch.testing.assert_close(inverse(latent), x, atol=1e-7, rtol=0)
    for index in range(8):
        jacobian = torch.autograd.functional.jacobian(
            lambda point, index=index: forward(point[:, None], [index])[0][:, 0], x[:, index]
        )
        torch.testing.assert_close(jacobian.slogdet()[1], log_determinant[index])
