"""DDPG: an actor and a critic learn to swing Pendulum up. A return above -200 means that it stays there."""

import copy

import gymnasium
import torch
from plain import Columns, MakeTrainer, Measures, Trainer, compare, count, take
from torch import Tensor, nn

GAMES, BATCH, DISCOUNT, FOLLOWING = 8, 128, 0.98, 0.02


def network(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))


class Agent(nn.Module):
    """One step trains the actor and the critic, and moves their slow copies after them."""

    def __init__(self) -> None:
        super().__init__()
        self.fast = nn.ModuleDict({"actor": nn.Sequential(network(3), nn.Tanh()), "critic": network(4)})
        self.slow = copy.deepcopy(self.fast).requires_grad_(False)

    def forward(self, state: Tensor, action: Tensor, reward: Tensor, after: Tensor) -> Columns:
        with torch.no_grad():
            if self.training:
                for slow, fast in zip(self.slow.parameters(), self.fast.parameters(), strict=True):
                    slow.lerp_(fast, FOLLOWING)
            goal = reward + DISCOUNT * self.slow["critic"](torch.cat([after, self.slow["actor"](after)], 1))
        critic, choice = self.fast["critic"], self.fast["actor"](state)
        error = nn.functional.mse_loss(critic(torch.cat([state, action], 1)), goal)
        # The actor's gradient goes through the critic, and must not change it.
        fixed = {name: weight.detach() for name, weight in critic.named_parameters()}
        worth = torch.func.functional_call(critic, fixed, torch.cat([state, choice], 1)).mean()
        return {"loss": error - worth, "choice": choice}


def play(trainer: Trainer, seed: int, noise: float) -> Columns:
    """One episode of 200 steps in each game. Actions are from -1 to 1, and rewards are a tenth of the game's."""
    games = gymnasium.make_vec("Pendulum-v1", GAMES, "sync")
    state, steps = torch.tensor(games.reset(seed=seed * GAMES)[0]), []
    for _ in range(200):
        action = (trainer.predict({"state": state})["choice"] + noise * torch.randn(GAMES, 1)).clamp(-1, 1)
        after, reward = map(torch.tensor, games.step(2 * action.numpy())[:2])
        steps.append({"state": state, "action": action, "reward": reward[:, None].float() / 10, "after": after})
        state = after
    return joined(steps)


def joined(parts: list[Columns]) -> Columns:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def mean_return(trainer: Trainer) -> float:
    return 10 * play(trainer, seed=1000, noise=0)["reward"].sum().item() / GAMES


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    example = {name: torch.zeros(2, size) for name, size in {"state": 3, "action": 1, "reward": 1, "after": 3}.items()}
    rounds, steps = (3, 300) if is_short else (12, 500)
    episodes = []
    with make_trainer(Agent(), example, learning_rate=2e-3, global_batch_size=BATCH, max_grad_norm=0) as trainer:
        before = mean_return(trainer)
        for done in range(rounds):
            episodes.append(play(trainer, seed=done, noise=0.3 if done else 1.0))
            memory = joined(episodes)
            trainer.train(take(memory, torch.randint(count(memory), (steps * BATCH,))))
        return {"return before": before, "return after": mean_return(trainer)}


if __name__ == "__main__":
    compare(main)
