import tomllib

import yaml

import sequoia
from tests.helpers import ROOT


def test_the_citation_is_of_this_version_and_its_authors():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (citation["version"], citation["authors"]) == (sequoia.__version__, project["authors"])
