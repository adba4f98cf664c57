import pytest

from benchmarks.gpu_report import list_steps, run_step, write_report


def test_write_report_continues_after_failed_step(tmp_path):
    steps = {"First": ["-c", "print(6 * 7); exit(3)"], "Second": ["-c", "print(7 * 8)"]}
    assert not write_report(steps, tmp_path / "report.md", timeout_seconds=60)
    report = (tmp_path / "report.md").read_text()
    assert "| First | failed with exit status 3 |" in report and "\n42\n" in report
    assert "| Second | passed |" in report and "\n56\n" in report


def test_write_report_stops_step_at_timeout(tmp_path):
    assert not write_report({"Slow": ["-c", "import time; time.sleep(60)"]}, tmp_path / "report.md", 0.2)
    assert "| Slow | timed out |" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("title", ["Kernel tests", "Backends against the CPU"])
def test_list_steps_selects_gpu_tests(title):
    """pytest's exit status is 5 if it collects no test."""
    assert run_step(title, [*list_steps()[title], "--collect-only"], 120).status == "passed"
