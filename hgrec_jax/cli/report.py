"""`hgrec report`: one page for the person who decides."""

import logging
import sys
from argparse import ArgumentParser, Namespace

import hgrec_jax as hg
from hgrec_jax.cli import flags, inputs
from hgrec_jax.errors import HgrecError
from hgrec_jax.files import as_path
from hgrec_jax.report.contents import contents_of
from hgrec_jax.report.samples import Sample, samples_of

logger = logging.getLogger("hgrec_jax")


def add_report_flags(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("folder", type=as_path, metavar="DIR", help="the folder of a run or of a comparison")
    flag("--out", type=as_path, metavar="FILE", help="the page (default: DIR/report.html)")
    flag("--no-samples", action="store_true", help="leave out the sample customers, who are personal data")
    flag("--name", metavar="COLUMN", help="the column of the item table that names a product")
    flags.add_items(command)
    flags.add_encoding(flag)


def report(args: Namespace) -> None:
    from hgrec_jax.report import page  # no other command waits for the template library

    contents = contents_of(args.folder)
    file = args.out or args.folder / "report.html"
    page.check_replaceable(file)
    if not args.no_samples and "comparison" not in contents:
        contents["samples"] = _samples(args)
    page.write_page(file, contents)
    print(contents["sentence"], flush=True)
    print(f"Saved to {file}", file=sys.stderr)


def _samples(args: Namespace) -> list[Sample]:
    try:
        recommender = hg.load(args.folder)
    except HgrecError as error:
        logger.warning("the report has no sample customers: %s", error)
        return []
    return samples_of(inputs.with_items(recommender, args), args.name)
