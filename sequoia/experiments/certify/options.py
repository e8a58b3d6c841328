"""What a certificate's runs may be given, apart from them so that `--help` needs no torch."""

#: The options of a Setting that leave a benchmark as it is.
SETTING_OPTIONS = ("eval_every", "num_workers", "env_timeout", "device", "backend")
