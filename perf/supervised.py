"""`classifier+replay` on split MNIST, against a plain PyTorch loop that does the same work.

python -m perf.supervised [DATASET]
"""

import random
import statistics
import sys
import time

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from sequoia.methods import Classifier, Replay
from sequoia.settings import IncrementalSLSetting

BATCH, MEMORY, LR, TURNS, TARGET = 10, 500, 0.1, 3, 3.0


def plain_loop(setting: IncrementalSLSetting) -> float:
    """Train with a reservoir, count the online accuracy, and test before and after each task."""
    train, test = setting.data.train, setting.data.test
    layers = [nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 10)]
    network = nn.Sequential(nn.Flatten(), *layers)
    optimizer = torch.optim.SGD(network.parameters(), lr=LR)
    kept_x, kept_y = torch.zeros(MEMORY, 1, 28, 28), torch.zeros(MEMORY, dtype=torch.int64)
    seen, right = 0, torch.zeros(())

    @torch.no_grad()
    def accuracy() -> Tensor:
        return (network(test.x / 255).argmax(1) == test.y).float().mean()

    final = accuracy()
    for classes in setting.tasks.classes:
        rows = torch.isin(train.y, torch.tensor(classes))
        task = TensorDataset(train.x[rows] / 255, train.y[rows])
        for x, y in DataLoader(task, batch_size=BATCH, shuffle=True):
            old = torch.randint(min(seen, MEMORY) or 1, (len(y) * bool(seen),))
            logits = network(torch.cat([x, kept_x[old]]))
            right += (logits[: len(y)].argmax(1) == y).sum()
            optimizer.zero_grad()
            functional.cross_entropy(logits, torch.cat([y, kept_y[old]])).backward()
            optimizer.step()
            for row in range(len(y)):
                if (slot := seen if seen < MEMORY else random.randrange(seen + 1)) < MEMORY:
                    kept_x[slot], kept_y[slot] = x[row], y[row]
                seen += 1
        final = accuracy()
    return float(final)


def main() -> None:
    torch.set_num_threads(1)
    dataset = (sys.argv[1:] or ["mnist"])[0]
    setting = IncrementalSLSetting(
        dataset=dataset, batch_size=BATCH, device="cpu", backend="compile"
    )
    ratios = []
    for _ in range(TURNS):
        started = time.perf_counter()
        theirs = plain_loop(setting)
        plain = time.perf_counter() - started
        results = setting.apply(Classifier(lr=LR, strategies=[Replay(memory=MEMORY)]))
        ours = results.wall_seconds - results.capture_seconds
        ratios.append(plain / ours)
        print(
            f"Plain: {plain:.2f} s, accuracy {theirs:.3f}. Ours: {ours:.2f} s, accuracy "
            f"{results.objective:.3f}, and {results.capture_seconds:.1f} s to compile and capture."
        )
    print(f"Ours is {(ratio := statistics.median(ratios)):.2f} times as fast.")
    sys.exit(0 if ratio >= TARGET else f"The target is {TARGET:g} times.")


if __name__ == "__main__":
    main()
