"""From results.json to report.html, figures/ and tables/."""

import logging
from pathlib import Path

from hepsom.errors import StoreError
from hepsom.report.page import build_report
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder
from hepsom.store.results import read_results, read_scan

log = logging.getLogger(__name__)


def write_report(folder: Folder) -> Path:
    results = read_results(folder)
    try:
        scan = read_scan(folder) if folder.scan_file.exists() else None
    except StoreError as error:
        log.warning("the report leaves out the scan: %s", error)
        scan = None
    page, files = build_report(results, scan)
    for name, content in files.items():
        if content is None:  # an earlier card may have had it
            (folder.root / name).unlink(missing_ok=True)
        else:
            write_atomically(folder.root / name, content)
    write_atomically(folder.report_file, page.encode())
    return folder.report_file
