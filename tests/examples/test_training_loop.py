import math

import pytest
import torch

from pyrnn.examples.common import batching, classification, training
from pyrnn.examples.common.errors import ExampleError
from pyrnn.examples.common.training import Score


def fit_to_script(scores, **options):
    """Train a weight that counts the epochs, with validation scores given in advance."""
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    remaining = iter(scores)

    def loss(batch):
        assert model.training
        return -model.weight.sum()

    def validate():
        assert not model.training
        assert not torch.is_grad_enabled()
        return Score(*next(remaining))

    history = training.fit(
        model,
        torch.optim.SGD(model.parameters(), lr=1),
        batches=lambda: [None],
        loss=loss,
        validate=validate,
        epochs=len(scores),
        **options,
    )
    return len(history), round(model.weight.item())


def test_training_stops_when_patience_runs_out_and_keeps_the_best_weights():
    scores = [(5, 0), (6, 0), (3, 0), (4, 0), (3, 0), (1, 0)]
    assert fit_to_script(scores, patience=2) == (5, 3)
    assert fit_to_script(scores) == (6, 6)


def test_loss_only_breaks_ties():
    assert fit_to_script([(2, 5), (2, 4), (3, 1)]) == (3, 2)


def test_divergence_keeps_the_best_epoch_before_it(capsys):
    assert fit_to_script([(2, 1), (3, 1), (0, math.nan), (0, 0)]) == (2, 1)
    assert "diverged in epoch 3" in capsys.readouterr().out


def test_divergence_with_nothing_to_keep_is_an_error():
    with pytest.raises(ExampleError, match="diverged in epoch 1"):
        fit_to_script([(0, math.inf)])


@pytest.mark.parametrize("buckets", [False, True])
def test_an_epoch_holds_every_sequence_once_with_its_label(buckets):
    torch.manual_seed(0)
    sequences = [torch.full((1 + row % 9,), row) for row in range(203)]
    data = batching.LabelledSequences(sequences, torch.arange(203), torch.device("cpu"))
    first, second = (data.shuffled(4, buckets) for _ in range(2))
    for batch in first:
        assert batch.inputs.shape[1] == batch.lengths.max()
        for inputs, length, label in zip(*batch, strict=True):
            assert torch.equal(inputs[:length], sequences[label])
    orders = [torch.cat([batch.labels for batch in epoch]).tolist() for epoch in (first, second)]
    assert sorted(orders[0]) == list(range(203))
    assert orders[0] != orders[1]


def test_buckets_remove_most_padding():
    torch.manual_seed(0)
    lengths = torch.randint(1, 50, (1000,))

    def padding(buckets):
        batches = batching.shuffled_rows(lengths, 16, buckets)
        return sum((lengths[rows].max() - lengths[rows]).sum() for rows in batches)

    assert padding(buckets=True) < padding(buckets=False) / 10


def test_scores_of_a_known_classifier():
    guesses, labels = torch.tensor([0, 0, 0, 1, 0]), torch.tensor([0, 0, 0, 0, 1])
    data = batching.LabelledSequences(list(guesses[:, None]), labels, torch.device("cpu"))

    def model(inputs, lengths):
        return torch.log(1 + torch.eye(3)[inputs[:, 0]])

    counts = classification.confusion(model, data)
    assert counts.tolist() == [[3, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert classification.accuracies(counts) == pytest.approx(
        {"accuracy": 3 / 5, "balanced_accuracy": 3 / 8, "largest_class_share": 4 / 5}
    )
    mean_loss = (3 * math.log(2) + 2 * math.log(4)) / 5
    assert classification.score(model, data) == pytest.approx((2 / 5, mean_loss))
