import subprocess
import sys

from tests.conftest import ROOT


def test_the_gpu_paths_give_the_cpus_results_on_a_stand_in(tmp_path):
    words = "-m", "pytest", "tests/on_the_standin.py", f"--basetemp={tmp_path}", "--tb=short"
    done = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
