"""A Method that samples in two processes of its own, on shards of the training environment."""

import multiprocessing

from sequoia import Method
from sequoia.settings import ContinualRLSetting


def sample(shard, connection):
    """Spend each grant that comes, with random actions, and send back its receipt."""
    env = shard.open()
    while grant := connection.recv():
        env.redeem(grant)
        for _ in env:
            env.send(env.action_space.sample())
        connection.send(env.receipt())
    env.close()


class Scattered(Method, target_setting=ContinualRLSetting):
    preferred_batch_size = 8

    def configure(self, setting):
        self.setting, self.connections = setting, []

    def fit(self, train_env, valid_env):
        shards = train_env.split(2)
        self.connections = self.connections or [self.start(shard) for shard in shards]
        while train_env.steps_left:
            busy = []
            for index, connection in enumerate(self.connections):
                if grant := shards.grant(index, 50):
                    connection.send(grant)
                    busy.append(connection)
            for connection in busy:
                shards.settle(connection.recv())

    def start(self, shard):
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        context.Process(target=sample, args=(shard, theirs)).start()
        self.setting.at_end(lambda: ours.send(None))
        return ours

    def get_actions(self, observations, action_space):
        return action_space.sample()


if __name__ == "__main__":
    setting = ContinualRLSetting(dataset="CartPole-v1", nb_tasks=2, train_steps_per_task=2000)
    print(setting.apply(Scattered()).summary())
