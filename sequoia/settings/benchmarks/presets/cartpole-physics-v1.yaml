inherits: cartpole-sensors-v1
