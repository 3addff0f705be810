"""Everything that is written about a folder of runs. All of it can be made again from the runs."""

from pathlib import Path

from filelock import FileLock

from rlgumbel.experiments.folders import require_runs
from rlgumbel.experiments.reporting.dashboard import write_dashboard
from rlgumbel.experiments.reporting.figures import learning_curves, variance_by_factors
from rlgumbel.experiments.reporting.results import Results, load_results
from rlgumbel.experiments.reporting.tables import csv, markdown
from rlgumbel.support.files import atomic_write, write_file


def write_report(out: Path, threshold: float | None = None) -> Results:
    """Write the tables, the figures and the TensorBoard dashboard into `out`."""
    require_runs(out)
    # Read under the lock, so that of two shards that end together the later one reports on both.
    with FileLock(out / ".report.lock"):
        results = load_results(out, threshold)
        frames = {
            "results": results.evaluations,
            "summary": results.summary,
            "improvement": results.improvement,
            "diagnostics": results.diagnostics,
        }
        for name, frame in frames.items():
            write_file(out / f"{name}.csv", csv(frame))
        write_file(out / "report.md", markdown(results))
        figures = {
            "return_by_steps": learning_curves(results, "step"),
            "return_by_seconds": learning_curves(results, "seconds"),
        }
        if len(results.variance_by_factors):
            figures["variance_by_factors"] = variance_by_factors(results)
        for name, figure in figures.items():
            for kind in ("png", "pdf"):
                with atomic_write(out / f"{name}.{kind}") as file:
                    figure.savefig(file, format=kind, dpi=120)
        write_dashboard(results, out)
    return results
