"""The Settings of both branches, by name."""

from sequoia.settings.rl import RLSetting
from sequoia.settings.rl.tree import SETTINGS as RL_SETTINGS
from sequoia.settings.sl import SLSetting
from sequoia.settings.sl.tree import SETTINGS as SL_SETTINGS

AnySetting = RLSetting | SLSetting
SETTINGS: dict[str, type[AnySetting]] = {**RL_SETTINGS, **SL_SETTINGS}
