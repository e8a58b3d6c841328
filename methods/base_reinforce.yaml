# The Lightning baseline with REINFORCE in place of its actor-critic head.
method: base
base:
  head: policy
  min_episodes_before_update: 2
