"""A physics-informed network: solve u'' + 2 d u' + w^2 u = 0, with u(0) = 1 and u'(0) = 0, from no data.

The loss is the equation itself. It holds the network's first and second derivatives by time, and
`backward` differentiates those once more, by the weights.
"""

import argparse
import math
from typing import Literal as L

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn, optim

DAMPING, FREQUENCY = 2.0, 20.0


class Solution(nn.Module):
    """The displacement at one time between 0 and 1."""

    def __init__(self) -> None:
        self.first = nn.Linear(1, 32)
        self.second = nn.Linear(32, 32)
        self.out = nn.Linear(32, 1)

    def __call__(self, time: Tensor[()]) -> Variable[()]:
        # Sines over a wide range of frequencies learn an oscillation far sooner than tanh does.
        waves = self.first(FREQUENCY * (time - 0.5).reshape(1)).sin()
        correction = self.out(self.second(waves).tanh()).sum()
        # This meets both initial conditions, whatever the weights.
        return 1 + (0.5 * FREQUENCY * time).tanh().square() * (correction - 1)


def exact(time: float) -> float:
    damped = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return math.exp(-DAMPING * time) * (math.cos(damped * time) + DAMPING / damped * math.sin(damped * time))


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve a damped oscillator with a physics-informed network.")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="oscillator.png", help="where to save the plot")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    mu.seed(arguments.seed)
    displacement = Solution()
    velocity = mu.grad(displacement)
    acceleration = mu.grad(velocity)

    def residual(time: Tensor[()]) -> Variable[()]:
        return (acceleration(time) + 2 * DAMPING * velocity(time)) / FREQUENCY**2 + displacement(time)

    adam = optim.Adam(displacement.parameters(), lr=5e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(adam, T_max=arguments.steps)

    @mu.jit
    def step(times: Constant[L[128]]) -> Constant[()]:
        loss = mu.vmap(residual)(times).square().mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        schedule.step()
        return loss.freeze()

    collocation = mu.linspace(0, 1, 128)
    for number in (progress := trange(arguments.steps, unit="step")):
        loss = step(collocation)
        if number % 100 == 0:
            progress.set_postfix(loss=f"{loss.item():.1e}", refresh=False)

    times = np.linspace(0, 1, 500)
    learned = mu.vmap(displacement)(Constant(times)).numpy()
    truth = np.array([exact(time) for time in times])
    print(f"Largest error against the exact solution: {np.abs(learned - truth).max():.1e}")

    figure = Figure(figsize=(7, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    above.plot(times, truth, color="lightgray", linewidth=5, label="exact")
    above.plot(times, learned, label="network")
    above.set(title="A damped oscillator, learned from its equation", ylabel="displacement")
    above.legend()
    below.plot(times, learned - truth)
    below.set(xlabel="time", ylabel="error")
    figure.savefig(arguments.plot, dpi=120)
    print(f"Saved {arguments.plot}")


if __name__ == "__main__":
    main()
