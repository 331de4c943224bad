"""`firstwords.report`: the page and the files of a stored run or study."""

from dataclasses import dataclass
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath
from firstwords.reports.files import write_page_and_files
from firstwords.reports.run_page import run_page, runs_in
from firstwords.reports.study_page import study_page
from firstwords.results.study_folder import StudyFolder
from firstwords.results.study_table import StudyTable

from .spec import Spec


def report(folder: StrPath) -> Path:
    """Write a run's or a study's `report.html`, and its tables, figures and items in `report/`.

    Args:
        folder: The `out` of `train`, `finetune` or `study`.

    Returns:
        The path of the page, which opens in a browser without a network.

    Examples:
        >>> firstwords.report("runs/a").as_posix()
        'runs/a/report.html'
    """
    return ReportSpec(Path(folder).expanduser()).check_and_run()


@dataclass(frozen=True)
class ReportSpec(Spec[Path]):
    """A call of `report`."""

    folder: Path

    def check(self) -> None:
        if not (StudyFolder(self.folder).exists() or runs_in(self.folder)):
            raise InputError(
                f"{self.folder} is not a run or a study. Give the folder that was its --out."
            )

    def run(self) -> Path:
        study = StudyFolder(self.folder)
        page = study_page(StudyTable(study)) if study.exists() else run_page(self.folder)
        return write_page_and_files(self.folder, *page)
