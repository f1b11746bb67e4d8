"""Tell three interleaved spirals apart. The data is synthetic."""

import math

import zgrad
from zgrad import nn
from zgrad.utils.data import DataLoader, TensorDataset

zgrad.manual_seed(0)


def spirals(count: int) -> tuple[zgrad.Tensor, zgrad.Tensor]:
    """Points (count, 2), and the number of the arm that each lies on."""
    arms = zgrad.randint(3, (count,))
    radius = 0.1 + zgrad.rand(count)
    angle = 6 * radius + arms * (2 * math.pi / 3) + 0.2 * zgrad.randn(count)
    return zgrad.stack([radius * angle.cos(), radius * angle.sin()], dim=1), arms


loader = DataLoader(TensorDataset(*spirals(3000)), batch_size=64, shuffle=True)
test_points, test_arms = spirals(1000)

model = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 3))
optimizer = zgrad.optim.AdamW(model.parameters(), lr=1e-2)
criterion = nn.CrossEntropyLoss()

for epoch in range(1, 11):
    model.train()
    for points, arms in loader:
        optimizer.zero_grad()
        loss = criterion(model(points), arms)
        loss.backward()
        optimizer.step()

    model.eval()
    with zgrad.no_grad():
        accuracy = (model(test_points).argmax(dim=1) == test_arms).float().mean()
    print(f"epoch {epoch:2}: loss {loss:.3f}, test accuracy {accuracy:.1%}")
