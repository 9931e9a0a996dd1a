"""`hepsom status`."""

from hepsom.cli.options import FolderArgument


def status(directory: FolderArgument) -> None:
    """Show the parts done, failed and stale, the jobs, and how to reach the dashboard."""
    from hepsom.store.folder import Folder
    from hepsom.tools.status import run_status, sample_status

    folder = Folder.at(directory)
    samples = sample_status(folder)
    print(*run_status(folder), sep="\n")
    if samples:
        width = max(len("sample"), *(len(row.sample) for row in samples))
        print(f"\n{'sample':{width}}  {'stream':11}  parts done  stale  stored")
        for row in samples:
            print(
                f"{row.sample:{width}}  {row.stream:11}  {row.parts:10,}  {row.stale_parts:5,}  {row.state}"
            )
