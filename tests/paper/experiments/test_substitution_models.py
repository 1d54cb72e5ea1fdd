"""The models of primitive substitution, and the merging of their roles."""

import numpy as np
import pytest
import torch
from torch import nn

from gradgap._paper.experiments.models.roles import merge_roles, roles_of, rows_as_scalars
from gradgap._paper.experiments.models.substitution import (
    BidirectionalEncoder,
    StandardSeq2Seq,
    Substitution,
)
from gradgap._training.sequences import END, PAD, START

SOURCE = torch.tensor([[4, 5, 6, 7], [6, 4, PAD, PAD], [5, PAD, PAD, PAD]])
TARGET = torch.tensor([[START, 4, 5, 4], [START, 5, END, PAD], [START, 4, END, PAD]])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_reader_equals_a_bidirectional_lstm_on_each_row_alone():
    reader = BidirectionalEncoder(3, 5)
    plain = nn.LSTM(3, 5, bidirectional=True)
    mirrored = {f"{name}_reverse": value for name, value in reader.mirrored.state_dict().items()}
    plain.load_state_dict(reader.onward.state_dict() | mirrored)
    codes = torch.randn(3, 4, 3)
    real = SOURCE != PAD
    memory, state = reader(codes, real)
    for row, own in enumerate(real):
        states, (last, _) = plain(codes[row, own])
        torch.testing.assert_close(memory[row, own], states)
        torch.testing.assert_close(torch.cat(state, dim=2)[0, row], reader.start(last.flatten()))


@pytest.mark.parametrize(
    "build",
    [lambda: StandardSeq2Seq(8, 6, 4), lambda: Substitution(8, 6, 4, 1.0)],
    ids=["standard", "ours"],
)
def test_a_token_depends_on_neither_padding_nor_later_tokens(build):
    model = build().eval()
    alone = model(SOURCE[1:2, :2], TARGET[1:2, :2])
    torch.testing.assert_close(model(SOURCE, TARGET)[1:2, :2], alone)


def test_substitution_never_reads_the_target():
    model = Substitution(8, 6, 4, 1.0).eval()
    assert torch.equal(model(SOURCE, TARGET), model(SOURCE, torch.zeros_like(TARGET)))


def test_noise_is_added_in_training_only():
    code = Substitution(8, 6, 4, 0.5).role
    words = torch.full((100, 10), 4)
    assert (code(words) - code.table(words)).std().item() == pytest.approx(0.5, rel=0.05)
    assert torch.equal(code.eval()(words), code.table(words))


def test_the_penalty_counts_both_codes_of_each_word_and_the_end_but_no_padding():
    model = Substitution(8, 6, 4, 1.0)
    tables = model.role.table.weight, model.meaning.table.weight
    plain = sum(table[word].square().mean() for table in tables for word in (6, 4, END))
    torch.testing.assert_close(model.penalty(SOURCE[1:2]), plain)


def test_looking_at_the_end_of_the_command_favours_ending_the_actions():
    model = Substitution(8, 6, 4, 1.0).eval()
    empty = torch.full((1, 1), PAD)  # so that END is all there is to look at
    assert (model(empty, TARGET[:1]).argmax(dim=2) == END).all()


def test_hard_attention_hands_on_one_words_meaning_exactly():
    model = Substitution(8, 6, 4, 1.0).eval()
    handed = []
    model.action.register_forward_pre_hook(lambda _, inputs: handed.append(inputs[0]))
    for model.hard in (False, True):
        model(SOURCE, TARGET)
    soft, hard = ((each[:, :, None] == model.meaning.table.weight).all(3).any(2) for each in handed)
    assert hard.all()
    assert not soft.any()


def test_roles_merge_only_where_commands_become_alike_and_nothing_is_lost():
    codes = torch.arange(10.0)[:, None]
    commands = np.array([[4, 7], [4, 8], [4, 7], [5, 7], [5, 8], [6, PAD], [4, PAD], [9, 9]])

    def exact_match(_):
        return float(codes[7] != codes[8])

    merge_roles(codes, commands, exact_match, np.random.default_rng(0))
    assert roles_of(codes).tolist() == [0, 1, 2, 3, 4, 4, 4, 7, 8, 9]
    assert codes[6] == 4


def test_whole_rows_are_equal_where_all_their_values_are():
    rows = np.random.default_rng(0).integers(2, size=(40, 6))[:, ::2]
    assert (
        (rows_as_scalars(rows)[:, None] == rows_as_scalars(rows))
        == (rows[:, None] == rows).all(axis=2)
    ).all()
