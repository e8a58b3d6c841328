"""A supervised Setting that takes a moment, and needs no download."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import Dataset, TensorDataset

from sequoia.config.names import fold
from sequoia.config.options import option_names
from sequoia.config.setting_options import SLSettingOptions
from sequoia.core.method import Method
from sequoia.envs.supervised.published import PUBLISHED

_CLASSES, _IMAGE = 4, (1, 8, 8)
# A prime, so that a task ends in a short batch, and in a short round of any length.
_BATCHES_OF_A_CLASS, _TEST_EXAMPLES = 19, 7


def fits_supervised(options: Mapping[str, Any], kind: type = SLSettingOptions) -> bool:
    """Tell whether a `kind` of Setting has all of `options`, and any `dataset` is of examples."""
    dataset = options["dataset"]
    is_pair = isinstance(dataset, tuple | list) and all(isinstance(x, Dataset) for x in dataset)
    is_data = (
        dataset is None or is_pair or (isinstance(dataset, str) and fold(dataset) in PUBLISHED)
    )
    return is_data and {*map(fold, options)} <= {*option_names(kind)}


def brief_supervised(setting_class: Any, method: Method, given: dict[str, Any]) -> Any:
    """Return the Setting with two tasks, of noisy images unless a `dataset` is given."""
    generator = torch.Generator().manual_seed(0)
    batch_size = int(given.get("batch_size") or method.preferred_batch_size)
    patterns = torch.rand(_CLASSES, *_IMAGE, generator=generator)

    def examples(each: int) -> TensorDataset:
        classes = torch.arange(_CLASSES).repeat(each)
        noise = torch.randn(len(classes), *_IMAGE, generator=generator)
        return TensorDataset(patterns[classes] + 0.1 * noise, classes)

    pair = examples(_BATCHES_OF_A_CLASS * batch_size + 1), examples(_TEST_EXAMPLES)
    brief = {"dataset": pair, "nb_tasks": 2, "batch_size": batch_size}
    return setting_class(**brief | given)
