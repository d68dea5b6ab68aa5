"""The peer that is a neural network, or with no hidden layer a linear model."""

import numpy as np
from common import Stopwatch

BATCH = 256


def network(table, threads, limit, layers, width, dropout, epochs, rate, decay):
    """Adam's rate falls along a cosine, which ends with the epochs or at `limit` seconds."""
    import torch
    from torch import nn

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    with (watch := Stopwatch()):
        (numbers, tokens), labels = table.features, torch.from_numpy(table.labels)
        sizes = [*[width] * layers, table.labels.max() + 1]
        of_numbers = nn.Linear(numbers.shape[1], sizes[0])
        of_tokens = nn.EmbeddingBag(tokens.shape[1] + 1, sizes[0], mode="sum", sparse=True)
        nn.init.normal_(of_tokens.weight, std=0.02)
        rest = nn.Sequential()
        for size in sizes[1:]:
            rest.extend([nn.GELU(), nn.Dropout(dropout), nn.Linear(width, size)])
        dense = [*of_numbers.parameters(), *rest.parameters()]
        optimisers = (
            torch.optim.AdamW(dense, weight_decay=decay, fused=True),
            torch.optim.SparseAdam(of_tokens.parameters()),
        )

    def margins(numbers, tokens):
        first = of_numbers(torch.from_numpy(numbers))
        if tokens.nnz:
            values = nn.functional.dropout(torch.from_numpy(tokens.data), dropout, rest.training)
            bags = (torch.from_numpy(each) for each in (tokens.indices, tokens.indptr[:-1]))
            first = first + of_tokens(*bags, values)
        return rest(first)

    rng, n_seen = np.random.default_rng(0), 0
    for _ in range(epochs):
        rest.train()
        for rows in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH + 1):
            with watch:
                progress = max(n_seen / (epochs * len(labels)), min(watch.seconds / limit, 1))
                n_seen += len(rows)
                loss = nn.functional.cross_entropy(
                    margins(numbers[rows], tokens[rows]), labels[rows]
                )
                loss.backward()
                for optimiser in optimisers:
                    optimiser.param_groups[0]["lr"] = rate * np.cos(progress * np.pi / 2) ** 2
                    optimiser.step()
                    optimiser.zero_grad()
            if watch.seconds >= limit:
                break
        rest.eval()
        with torch.no_grad():
            found = margins(*table.held).numpy()
        yield watch.seconds, found
