inherits: mujoco
