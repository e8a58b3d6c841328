"""PPO by us and by our peers. Each module is a program that does one `Work`."""
