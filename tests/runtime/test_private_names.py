import re

from tests.conftest import ROOT


def test_rays_private_names_are_in_one_file():
    private = re.compile(r"\bray\.(\w+\.)*(_[a-z]|experimental|autoscaler)|__internal")
    files = [path for path in (ROOT / "raygraph").rglob("*.py") if private.search(path.read_text())]
    assert files == [ROOT / "raygraph/runtime/ray/private.py"]
