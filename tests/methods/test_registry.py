import pytest

from sequoia import Method, UsageError
from sequoia.methods import PPO, register_method
from sequoia.methods.registry import METHODS
from tests.helpers import Scripted


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(METHODS, "_registered", dict(METHODS._registered))


def test_a_registered_method_is_found_and_its_subclass_has_another_name():
    @register_method(name="my_method")
    class Mine(Scripted):
        pass

    class Child(Mine):
        pass

    assert METHODS.find("My-Method") is Mine
    assert (Mine.get_name(), Child.get_name()) == ("my_method", "Child")


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(UsageError, match=r"'PPO' is taken by sequoia\.methods"):
        register_method(type("Other", (Scripted,), {}), name="PPO")
    assert METHODS.find("ppo") is PPO


def test_an_incomplete_method_is_refused():
    with pytest.raises(UsageError, match="must define fit and get_actions"):
        register_method(type("Empty", (Method,), {}))


def test_an_installed_package_offers_a_method(tmp_path, monkeypatch):
    (tmp_path / "plug-1.dist-info").mkdir()
    (tmp_path / "plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    (tmp_path / "plug-1.dist-info/entry_points.txt").write_text(
        "[sequoia.methods]\nplugged = plug:Plug\n"
    )
    (tmp_path / "plug.py").write_text(
        "from tests.helpers import Scripted\nclass Plug(Scripted): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "plugged" in METHODS.names()
    assert METHODS.find("plugged").get_name() == "plugged"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("no_such_module:Mine", "No module named 'no_such_module'"),
        ("tests.helpers:Scriptd", "Did you mean 'Scripted'"),
        ("pathlib:Path", "not a subclass"),
        ("mine.py:Mine", "reads package.module:Class"),
    ],
)
def test_a_bad_path_is_explained(path, message):
    with pytest.raises(UsageError, match=message):
        METHODS.find(path)
