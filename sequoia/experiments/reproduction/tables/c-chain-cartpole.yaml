table: c-chain-cartpole
description: PPO's loss of plasticity on CartPole with offset observations, and five remedies.
source: >-
  Tang et al., "Mitigating Plasticity Loss in Continual Reinforcement Learning by Reducing Churn",
  ICML 2025 (arXiv 2506.00592), and its code, bluecontra/C-CHAIN.
setting: incremental_rl
# With reset_every, this is the source's statistic: the mean over iterations of each one's mean
# training return, with the episode that the iteration cuts off counted in.
metric: learning_curve_area
seeds: 3
options:
  dataset: CartPoleOffsets-v1
  nb_tasks: 10
  train_steps_per_task: 160000
  max_episode_steps: 400
  batch_size: 1
  reset_every: 800
  ppo.network: sequoia.experiments.reproduction.networks:c_chain
  ppo.horizon: 800
  ppo.epochs: 5
  ppo.minibatches: 25
  ppo.lr: 0.001
  ppo.eps: 1e-8
  ppo.clip: 0.2
  ppo.ent_coef: 0.01
  # Our value loss is half the squared error already.
  ppo.vf_coef: 1
  ppo.gamma: 0.99
  ppo.gae_lambda: 0.95
  ppo.value_lambda: 1
  ppo.reward_scale: 0.05
  ppo.normalize_rewards: false
  ppo.max_grad_norm: 1e9
rows:
  - {method: ppo+reset, published: 300}
  - {method: ppo+l2_init, published: 266}
  - {method: ppo+trac, published: 217, spread: 26}
  - {method: ppo+c_chain, published: 160, spread: 15}
  - {method: ppo+weight_clip, published: 154}
  - {method: ppo, published: 62}
differences:
  - Advantages are standardised in each minibatch, and in the source over each iteration.
  - The last layers start orthogonal, the policy's a hundred times smaller. The source has torch's default.
  - The source's code has no L2-init or weight clipping, so they run with our defaults.
  - C-CHAIN's second minibatch is drawn with replacement, and in the source without.
  - The learning rate is 0.001, and the source's scripts default to 0.01.
  - Each seed draws its own offsets, as in the source, from another generator.
