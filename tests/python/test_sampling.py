"""Each option of the ops around a draw reaches the library, and means what it does in PyTorch."""

import pytest
import torch

import nibkern as nk
from support import assert_close, ints, nans


def test_adjust_logits(device):
    logits, history = torch.randn(3, 40), ints([9, 9, 9, 9, 9], [1, 2, 2, 3, 3])
    mask = ints([-1, -1], [-1, -1], [2**31 - 1, 0b1111110])
    want = logits.clone()
    want[:2, 2] += 5
    for row, counts in enumerate([{1: 0, 2: 1, 3: 1}, {1: 0, 2: 1, 3: 2}]):
        for token, count in counts.items():
            x = want[row, token]
            want[row, token] = (x / 2 if x > 0 else x * 2) - 0.25 * count - min(count, 1)
    want[2, [31, 32, 39]] = -torch.inf
    nk.adjust_logits(
        logits,
        logits,
        slots=ints(1, 1, -1),
        history=history,
        lengths=ints(4, 5, 0),
        prompt_lengths=ints(0, 2),
        repetition=torch.tensor([1, 2.0]),
        frequency=torch.tensor([0, 0.25]),
        presence=torch.tensor([0, 1.0]),
        bias_tokens=ints([7, 8], [2, -1]),
        bias=torch.full((2, 2), 5.0),
        mask=mask,
    )
    assert torch.equal(logits, want)


def test_logprobs(device):
    logits, tokens, temperature = (
        torch.randn(2, 5000),
        torch.tensor([7, 4999]),
        torch.tensor([1, 0.5]),
    )
    out, top_tokens, top_logprobs = nans(2), torch.full((2, 5), -1), nans(2, 5)
    nk.logprobs(
        out,
        logits,
        tokens,
        temperature=temperature,
        top_tokens=top_tokens,
        top_logprobs=top_logprobs,
    )
    want = (logits.double() / temperature[:, None]).log_softmax(1)
    assert_close(out, want[[0, 1], tokens], bits=20)
    assert_close(top_logprobs, want.topk(5).values, bits=20)
    assert torch.equal(top_tokens, want.topk(5).indices)


def test_verify_drafts_as_in_the_manual(device):
    logits = torch.eye(10)[[7, 2, 9, 4, 6]]
    out, counts, zeros = ints(*[-1] * 5), ints(-1, -1), ints(*[0] * 5)
    arguments = logits, ints(7, 8, 9, -1, -1), ints(0, 4, 5), zeros, zeros
    five = torch.ones(5)
    for greedy in (
        {"temperature": 0 * five},
        {"top_k": zeros + 1},
        {"top_p": 0 * five},
        {"min_p": five},
    ):
        nk.verify_drafts(out.fill_(-1), counts.fill_(-1), *arguments, **greedy)
        assert (out.tolist(), counts.tolist()) == ([7, 2, 9, 4, 6], [2, 1])


@pytest.mark.parametrize("name", ["draft_probs", "draft_logits"])
def test_drafts_from_the_target_are_all_accepted(device, name):
    logits, out, counts = torch.zeros(20, 16), ints(*[-1] * 20), ints(-1)
    drafts, positions = torch.arange(20) % 16, torch.arange(20)
    proposal = {name: logits.softmax(1) if name == "draft_probs" else logits}
    nk.verify_drafts(out, counts, logits, drafts, ints(0, 20), positions, positions, **proposal)
    assert (out.tolist(), counts.tolist()) == (drafts.tolist(), [20])
