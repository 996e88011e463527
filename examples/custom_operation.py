"""Two operations with kernels of their own: an activation with a trained parameter, and a recurrence.

Each gets one `backward`. Forward mode, second derivatives, `vmap` and `jit` follow from that.
"""

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn, optim
from mushin_py.testing import check_grads

# With no brackets in the signature, the source runs once for each element, after broadcasting.
snake_kernel = mu.Kernel("x, a -> y", "T wave = sin(a * x); y = x + wave * wave / a;")

# With brackets it runs once for each row. A loop like this one would take an operation for every step.
smooth_kernel = mu.Kernel(
    "x[n], decay -> y[n]",
    """
    T level = 0;
    for (long at = 0; at < n; ++at) y[at] = level = decay * level + x[at];
    """,
)


class Snake(mu.Op):
    """`x + sin(a x)^2 / a`, an activation for periodic data, whose frequency `a` is trained."""

    trainable = ("frequency",)

    def __init__(self, frequency: float) -> None:
        self.frequency = Variable(frequency)

    def forward(self, x: Tensor) -> Tensor:
        return snake_kernel(x, self.frequency)

    def backward(self, cotangent: Tensor, output: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        slope = (2 * self.frequency * x).sin()
        by_frequency = (x * slope - (output - x)) / self.frequency
        return cotangent * (1 + slope), (cotangent * by_frequency).sum()


class Smooth(mu.Op):
    """`y[t] = decay * y[t - 1] + x[t]` along the last axis, for one scalar `decay`."""

    inputs = 2

    def forward(self, x: Tensor, decay: Tensor) -> Tensor:
        return smooth_kernel(x, decay)

    def backward(self, cotangent: Tensor, output: Tensor, x: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
        # The same recurrence, backward in time. Calling the operation, not the bare kernel, keeps it
        # differentiable.
        by_x = self(cotangent.flip(-1), decay).flip(-1)
        return by_x, (by_x[..., 1:] * output[..., :-1]).sum()


class Filter(nn.Module):
    def __init__(self, frequency: float, decay: float) -> None:
        self.snake = Snake(frequency)
        self.decay = Variable(decay)

    def __call__(self, signals: Tensor) -> Variable:
        return Smooth()(self.snake(signals), self.decay)


def main() -> None:
    mu.seed(0)
    check_grads(lambda x, decay: Smooth()(Snake(1.5)(x), decay), (mu.randn(2, 6), 0.8))
    print("Both modes match finite differences, to second order.")

    signals = mu.randn(16, 100)
    targets = Filter(frequency=1.5, decay=0.8)(signals).freeze()
    model = Filter(frequency=1.0, decay=0.5)
    adam = optim.Adam(model.parameters(), lr=0.02)

    @mu.jit
    def step() -> Constant[()]:
        loss = nn.mse_loss(model(signals), targets)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.freeze()

    for _ in range(300):
        step()
    print("Recovered from the output of a filter with frequency 1.5 and decay 0.8:")
    for name, value in model.state_dict().items():
        print(f"  {name} = {value.item():.4f}")


if __name__ == "__main__":
    main()
