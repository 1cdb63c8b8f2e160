import sys
from pathlib import Path

from study import bert, lenet, report
from study.tuning import Search

if __name__ == "__main__":
    if missing := [part.PACKAGE for part in (lenet, bert) if not part.DATA.exists()]:
        sys.exit(f"error: the study needs Debian's data: apt-get install {' '.join(missing)}")
    results = []
    for name, part in {"lenet": lenet, "bert": bert}.items():
        folder = Path("build/study", name).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        experiment = part.experiment(folder)
        results.append((experiment, *Search(experiment, folder / "trials.jsonl").run()))
    for result in results:
        print(report.tables(*result))
    folder = Path("build/study/lenet").absolute()
    longer = Search(lenet.longer(folder), folder / "longer.jsonl").at_rates_of(results[0][2])
    print("\nLeNet for four times the epochs")
    for (name, batch), outcome in longer.items():
        print(f"{name} at {batch}: {outcome.score:.1f}")
    report.draw(results, Path("docs/pictures/large-batches.png"))
