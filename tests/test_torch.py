"""`anabranch.torch`. scripts/test-torch runs these in an environment that has PyTorch."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.torch import function

torch = pytest.importorskip("torch")


@ab.njit
def roots(targets, tolerance):
    """Solves y + y**3 = target by Newton's method, in as many steps as each needs."""
    out, steps = np.empty_like(targets), 0
    for i in range(targets.shape[0]):
        for j in range(targets.shape[1]):
            y = targets[i, j]
            while abs(miss := y + y**3 - targets[i, j]) > tolerance:
                y -= miss / (1 + 3 * y * y)
                steps += 1
            out[i, j] = y
    return out, steps


layer = function(roots)


def test_gradcheck_passes_through_a_loop_that_the_data_ends():
    x = torch.tensor([[0.3, -2.0, 40.0]], dtype=torch.float64, requires_grad=True)
    assert layer(x, 1e-12)[1] > layer(x / 100, 1e-12)[1]
    assert torch.autograd.gradcheck(lambda x: layer(x, 1e-12)[0], x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: layer(x, 1e-12)[0], x)


def test_complex_gradients_follow_the_convention_of_pytorch():
    z = torch.tensor([0.3 + 1j, -2.0 - 0.5j], dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(function(lambda z: z * z.conj() * z), z)


def test_a_network_trains_through_the_loop():
    torch.manual_seed(0)
    first, last = torch.nn.Linear(1, 8), torch.nn.Linear(8, 1).requires_grad_(False)
    x = torch.linspace(-2, 2, 32)[:, None]
    optimizer, losses = torch.optim.Adam(first.parameters(), 0.1), []
    for _ in range(150):
        optimizer.zero_grad()
        loss = (last(layer(first(x), 1e-4)[0]) - torch.tanh(2 * x) / 2).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 50


def test_tensors_cross_without_copies(monkeypatch):
    seen, real = [], ab._native.Compiled

    class Watched:
        def __init__(self, traced):
            self.code = real(traced)

        def numpy(self, arrays):
            results = self.code.numpy(arrays)
            seen.extend([*arrays, *results])
            return results

    monkeypatch.setattr("anabranch._torch.Compiled", Watched)
    x = torch.ones(10_000)
    y = function(lambda x: 2 * x)(x)
    assert [it.ctypes.data for it in seen] == [x.data_ptr(), y.data_ptr()]
    assert not seen[1].flags.owndata


def test_trees_and_other_arguments_pass():
    scaled = function(lambda p, how, by=1: {"y": p["x"] * by if how == "times" else p["x"] + by})
    x = torch.ones(2, 3).T.requires_grad_()
    y = scaled({"x": x}, "times", by=2.5)["y"]
    y.sum().backward()
    assert (y.dtype, x.grad.tolist()) == (torch.float32, [[2.5, 2.5]] * 3)
    assert scaled({"x": x}, "plus")["y"].tolist() == [[2, 2]] * 3


def test_a_write_to_a_tensor_is_refused():
    @ab.njit
    def clear(x):
        x[0] = 0
        return x.sum()

    with pytest.raises(TypeError, match="cannot write to its arguments"):
        function(clear)(torch.ones(3))
