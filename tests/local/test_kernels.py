"""Each compiled loop against torch, at sizes that fill no vector, tile or block evenly."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from coadapt.models.local import kernels, rows
from coadapt.models.local.attention import StepBatch, TokenRun
from coadapt.models.local.products import Packed


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def library():
    return kernels.library() or pytest.skip("there is no C compiler")


@pytest.mark.parametrize("count", [1, 5, 12, 21, 203])
@pytest.mark.parametrize(("inputs", "outputs"), [(701, 74), (702, 74), (1536, 320)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_match_torch(library, count, inputs, outputs, dtype):
    x, onto = torch.randn(count, inputs), torch.randn(count, outputs)
    weight = (torch.randn(inputs, outputs) / inputs**0.5).to(dtype).T
    down, up = torch.randn(inputs, 5) / inputs**0.5, torch.randn(5, outputs)
    product, alone = Packed(library, weight), (x.double() @ weight.double().T).float()
    rounds = dtype == torch.bfloat16 and library.multiplies_pairs() and inputs % 2 == 0
    near = {"atol": 3e-3 if rounds else 1e-4, "rtol": 0}

    y, low = product(x, product.side(down, up), onto.clone())

    assert_close(product(x[None])[0], alone[None], **near)
    assert_close(y, onto + alone + x @ down @ up, **near)
    assert_close(product.outer(low, x)[:5], (x @ down).T @ x, atol=1e-3, rtol=0)


def test_several_threads_may_multiply_at_once(library):
    product, inputs = Packed(library, torch.randn(256, 64)), torch.randn(400, 3, 64)

    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack([y for y, _ in pool.map(product, inputs)]), product(inputs)[0])


def test_the_norm_and_its_gradient_match_torch(library):
    x, gain, grad = torch.randn(300, 2, 37, requires_grad=True), torch.randn(37), torch.randn(300, 2, 37)
    y = functional.rms_norm(x, [37], gain, 0.1)

    assert_close(rows.normalise(library, x, gain, 0.1), y)
    assert_close(rows.normalise_back(library, x, gain, 0.1, grad), torch.autograd.grad(y, x, grad)[0])


def test_gating_and_its_gradient_match_torch_even_on_extreme_inputs(library):
    gate, up, grad = torch.randn(3, 5, 37)
    gate[:, 0] = torch.tensor([-1e4, -90.0, 0.0, 90.0, 1e4])
    y = functional.silu(gate.requires_grad_()) * up.requires_grad_()

    assert_close(rows.gated(library, gate, up), y)
    expected = (*torch.autograd.grad(y, (gate, up), grad), y)
    assert_close(rows.gated_back(library, gate, up, grad.clone()), expected)


def test_softening_matches_torch_and_gives_barred_tokens_nothing(library):
    logits, temperature = 8 * torch.randn(3, 1001), torch.tensor([[0.5], [1.0], [2.0]])
    logits[1, 3:] = -torch.inf
    scaled = logits / temperature

    log_total, entropy = rows.soften(library, logits, temperature)

    assert_close(logits, scaled.softmax(-1))
    assert_close(log_total, scaled.logsumexp(-1))
    assert_close(entropy, torch.special.entr(scaled.softmax(-1)).sum(-1))


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("group", "window"), [(1, None), (3, None), (3, 9), (7, None), (20, 40)])
def test_each_token_attends_to_its_own_ancestors(library, compiled, group, window):
    store, trunk = torch.randn(1, 2, 200, 2, 24), list(range(70))
    runs = [
        TokenRun([*trunk, *range(100, 140)], [0] * 37),
        TokenRun([*trunk, *range(100, 120), 150, 151], [0] * 2),
        TokenRun([*trunk[:33], 160], [0]),
        TokenRun([170, 171, 172], [0] * 3),
    ]
    batch = StepBatch(runs, store, library if compiled else None)
    query, key, value = (3 * torch.randn(1, heads, 43, 24) for heads in (2 * group, 2, 2))

    mixed = batch.attend(0, (query, key, value), 0.2, window, None)

    assert_close(store[0][:, batch.slots], torch.stack((key[0], value[0]), dim=2))
    for token, slot in enumerate(batch.slots.tolist()):
        path = next(run.path[: run.path.index(slot) + 1] for run in runs if slot in run.path)
        keys, values = store[0][:, path[-(window or 0) :]].repeat_interleave(group, dim=0).unbind(2)
        expected = (0.2 * query[0, :, token, None] @ keys.mT).softmax(-1) @ values
        assert_close(mixed[0, token], expected[:, 0], atol=1e-4, rtol=0)


def test_a_missing_compiler_is_a_notice(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))

    assert kernels.library.__wrapped__() is None
    assert "could not be compiled" in caplog.text


def test_a_cache_that_cannot_be_written_is_done_without(library, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))

    assert kernels.library.__wrapped__().lanes() == library.lanes()


def test_rounded_products_are_near_and_cannot_overflow(library):
    if not library.multiplies_pairs():
        pytest.skip("the processor has no AVX2")
    weight = functional.normalize(torch.randn(74, 1536)).bfloat16().float()
    weight[0], weight[1] = functional.one_hot(torch.tensor(5), 1536), 0
    # An input along a row of the weights gives the largest sum that there can be.
    x = torch.cat((weight, -weight, functional.normalize(torch.randn(55, 1536))))

    rounded, _ = Packed(library, weight.bfloat16())(x)

    assert 0 < (rounded - x @ weight.T).abs().max() < 5e-4
