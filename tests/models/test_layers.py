import pytest
import torch
from torch_geometric.nn import SAGEConv

from raygraph.models.cpu_layers import ReluDropout, convolve
from raygraph.tensors import seeded


def mask(p, seed, shape=(2000, 129)):
    with seeded(seed):
        return ReluDropout(p)(torch.ones(shape)) > 0


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 0.99])
def test_dropout_keeps_its_share_of_each_row_and_column(p):
    kept = mask(p, 0).double()
    for shares in (kept.mean(0), kept.mean(1), kept.mean().view(1)):
        deviation = (p * (1 - p) * len(shares) / kept.numel()) ** 0.5
        assert (shares - (1 - p)).abs().max() <= 7 * deviation


def test_a_mask_follows_the_seed_and_is_independent_of_others():
    first, other = mask(0.5, 0).flatten(), mask(0.5, 1).flatten()
    assert torch.equal(first, mask(0.5, 0).flatten())
    for alike in (first == other, *(first == first.roll(shift) for shift in (1, 2, 128, 129))):
        assert alike.double().mean() == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize("transposed", [False, True])
def test_values_and_gradients_are_those_of_relu_and_a_scaled_mask(transposed):
    x = torch.randn(30, 30, generator=torch.Generator().manual_seed(0), requires_grad=True)
    given = x.T if transposed else x
    with seeded(3):
        found = ReluDropout(0.2)(given * 1)
    expected = given.relu() * mask(0.2, 3, (30, 30)) / 0.8
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (found, expected)))
    assert torch.equal(ReluDropout(0.2).eval()(x * 1), x.relu())


def test_dropout_hides_no_nan():
    assert ReluDropout(0.5)(torch.full((9, 9), torch.nan)).isnan().all()


@pytest.mark.parametrize("one_type", [True, False])
@pytest.mark.parametrize(("senders", "receivers", "width"), [(20, 11, 5), (900, 700, 64)])
def test_the_quick_convolution_is_pygs(one_type, senders, receivers, width):
    with seeded(0):
        conv = SAGEConv(width, 4, root_weight=one_type, bias=one_type)
        x = torch.randn(senders, width, requires_grad=True)
        # Repeated edges, receivers without any, and edges into rows that are not asked for.
        src, dst = torch.randint(senders // 2, (2, 2 * senders))
        edges = torch.stack([src, 2 * dst.sort().values])
    results = convolve(conv, x, x[:receivers], edges), conv((x, x), edges)[:receivers]
    found, expected = (
        (out, torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])) for out in results
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
