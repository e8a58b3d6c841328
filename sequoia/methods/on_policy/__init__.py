"""What the learners share that train on each rollout and then drop it."""
