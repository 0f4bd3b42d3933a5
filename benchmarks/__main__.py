"""Run the benchmarks, and print and plot each ratio beside its target."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.clicks import ROWS
from benchmarks.measure import Job, measure
from benchmarks.targets import TARGETS, Figures, Target

RESULTS = Path(__file__).parent / "results"
GROUPS = [*dict.fromkeys(target.group for target in TARGETS), "arena"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all but Ludwig's")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    groups = options.groups or [group for group in GROUPS if not group.startswith("ludwig")]
    targets = [target for target in TARGETS if target.group in groups]

    # Made beforehand, or the first job's peak memory would be that of making them.
    jobs = list(dict.fromkeys(job for target in targets for job in (target.ours, target.peer) if job))
    for job in jobs:
        if job.name.startswith("clicks:") and (
            wanted := {k: job.arguments[k] for k in job.arguments.keys() & {"shape", "rows"}}
        ):
            measure(Job("data", "clicks:prepare", wanted))
    on_prepared_data = ("loader:", "prediction:", "models:one_epoch")
    for rows in {job.arguments.get("rows", ROWS) for job in jobs if job.name.startswith(on_prepared_data)}:
        measure(Job("data", "loader:prepare", {"rows": rows}))

    runs: dict[Job, list[Figures]] = defaultdict(list)
    for repeat in range(options.repeats):
        for job in (job for job in jobs if not (repeat and job.once)):
            runs[job].append(run := measure(job, _ludwig_python() if job.name.endswith(":ludwig") else sys.executable))
            print(
                f"{job.label}: {run['seconds']:.2f} s, {run['peak_mb']:,.0f} MB, start-up {run['start_up']:.1f} s",
                file=sys.stderr,
            )
    if targets:
        _report(targets, runs)
    if "arena" in groups:
        subprocess.run([sys.executable, "-m", "benchmarks.arena"], check=True)


def _report(targets: list[Target], runs: dict[Job, list[Figures]]) -> None:
    print("| Group | Measure | Ours | Peer | Ratio | Target | |\n| --- | --- | --: | --: | --: | --: | --- |")
    ratios = {}
    for target in targets:
        ours, peer = (
            statistics.median(map(target.value, runs[job])) if job else None for job in (target.ours, target.peer)
        )
        ratio, verdict = ours / (peer or 1), ""
        if target.at_most is not None:
            ratios[f"{target.group}: {target.title}"] = ratio, target.at_most
            verdict = "met" if ratio <= target.at_most else "**missed**"
        cells = [target.group, target.title, *map(_short, (ours, peer, ratio, target.at_most)), verdict]
        print("|", " | ".join(cells), "|")
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / "runs.json").write_text(json.dumps({job.label: figures for job, figures in runs.items()}, indent=1))
    _plot(ratios)
    print(f"Every run's figures, and a plot, are in {RESULTS}", file=sys.stderr)


def _short(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _plot(ratios: dict[str, tuple[float, float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    shares = [ratio / at_most for ratio, at_most in ratios.values()]
    colours = ["tab:blue" if share <= 1 else "tab:red" for share in shares]
    bars = axes.barh(list(ratios), shares, color=colours)
    axes.bar_label(bars, [_short(ratio) for ratio, _ in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Measured ratio / target (shorter is better; each label is the ratio)")
    figure.savefig(RESULTS / "ratios.png", dpi=120)


def _ludwig_python() -> str:
    subprocess.run([Path(__file__).parent / "install-ludwig"], check=True, stdout=sys.stderr)
    return str(Path(__file__).parent / "data" / "ludwig" / "bin" / "python")


if __name__ == "__main__":
    main()
