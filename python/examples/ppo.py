"""PPO: a policy learns to balance CartPole. An episode's return is its length, and at most 500."""

from collections.abc import Iterator

import gymnasium
import torch
from plain import Columns, MakeTrainer, Measures, Trainer, compare
from torch import Tensor, nn

GAMES, HORIZON, DISCOUNT, TRACE, CLIP = 16, 64, 0.98, 0.9, 0.2


def network(outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = network(2), network(1)

    def forward(self, state: Tensor, action: Tensor, old_log_prob: Tensor, advantage: Tensor, goal: Tensor) -> Columns:
        log_probs, value = self.actor(state).log_softmax(-1), self.critic(state).squeeze(-1)
        ratio = (log_probs.gather(1, action) - old_log_prob).squeeze(-1).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)  # over the whole batch, on any plan
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()
        return {"loss": nn.functional.mse_loss(value, goal) - gain, "log_probs": log_probs, "value": value}


def rollouts(trainer: Trainer) -> Iterator[Columns]:
    """Plays on with the newest policy, and estimates advantages by GAE."""
    games = gymnasium.make_vec("CartPole-v1", GAMES, "sync", {"autoreset_mode": "SameStep"})
    state = torch.tensor(games.reset(seed=0)[0])
    while True:
        steps, outcomes = [], []
        for _ in range(HORIZON):
            out = trainer.predict({"state": state})
            action = torch.multinomial(out["log_probs"].exp(), 1)
            steps.append({"state": state, "action": action, "old_log_prob": out["log_probs"].gather(1, action)})
            state, reward, fell, timed_out = map(torch.tensor, games.step(action[:, 0].numpy())[:4])
            # Values stay below 1, and a game that ran out of time is worth what it was.
            reward = (1 - DISCOUNT) * reward.float() + DISCOUNT * timed_out * out["value"]
            outcomes.append((reward, ~(fell | timed_out), out["value"]))
        later, advantage = trainer.predict({"state": state})["value"], torch.zeros(GAMES)
        for step, (reward, goes_on, value) in zip(steps[::-1], outcomes[::-1], strict=True):
            advantage = reward + DISCOUNT * goes_on * (later + TRACE * advantage) - value
            step |= {"advantage": advantage, "goal": advantage + value}
            later = value
        yield {name: torch.cat([step[name] for step in steps]) for name in steps[0]}


def mean_return(trainer: Trainer) -> float:
    games = gymnasium.make_vec("CartPole-v1", GAMES, "sync")
    state, is_on, total = torch.tensor(games.reset(seed=1000)[0]), torch.ones(GAMES, dtype=torch.bool), 0.0
    while is_on.any():
        action = trainer.predict({"state": state})["log_probs"].argmax(-1)
        state, reward, fell, timed_out = map(torch.tensor, games.step(action.numpy())[:4])
        total += (reward * is_on).mean().item()
        is_on &= ~(fell | timed_out)
    return total


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    example = {"state": torch.zeros(2, 4), "action": torch.zeros(2, 1).long(), "old_log_prob": torch.zeros(2, 1)}
    example |= {"advantage": torch.zeros(2), "goal": torch.zeros(2)}
    rounds = 12 if is_short else 50
    with make_trainer(Agent(), example, learning_rate=2e-3, global_batch_size=256) as trainer:
        before = mean_return(trainer)
        for done, rollout in zip(range(rounds), rollouts(trainer), strict=False):
            trainer.train(rollout, epochs=8, learning_rate=2e-3 * (1 - done / rounds))
        return {"return before": before, "return after": mean_return(trainer)}


if __name__ == "__main__":
    compare(main)
