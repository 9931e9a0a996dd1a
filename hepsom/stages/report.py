"""From results.json to report.html, figures/ and tables/."""

from pathlib import Path

from hepsom.report.page import build_report
from hepsom.stages.results import read_results
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder


def write_report(folder: Folder) -> Path:
    page, files = build_report(read_results(folder))
    for name, content in files.items():
        if content is None:  # an earlier card may have had it
            (folder.root / name).unlink(missing_ok=True)
        else:
            write_atomically(folder.root / name, content)
    write_atomically(folder.report_file, page.encode())
    return folder.report_file
