from dataclasses import replace

import pytest

from stats.model import Model
from tests.stats.models import build_exact_template


def test_empty_bin_is_rejected():
    with pytest.raises(ValueError, match="bin 1 expects no events"):
        Model({"background": build_exact_template([3, 0])})


def test_free_factor_with_duplicate_name_is_rejected(rate_model: Model):
    with pytest.raises(ValueError, match="free factor 'lumi'"):
        replace(rate_model, free={"lumi": ["ttjj"]})
