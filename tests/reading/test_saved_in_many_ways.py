"""One log, saved in seeded random ways. Each reads as the clean log, or gets a message."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg

# Those that must be read come first.
TIME_FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%MZ",
    "%d.%m.%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%m/%d/%y %H:%M",
]
TIME_FORMATS += ["%Y%m%d%H%M", "%Y%m%d%H%M%S", "%d %b %Y %H:%M", "%Y-%m-%d %H:%M:%S UTC", "s", "ms", "apart"]
DOUBTFUL_FORMATS = [
    "%d/%m/%y %H:%M",
    "%y-%m-%d %H:%M",
    "%y/%m/%d %H:%M",
    "%y%m%d%H%M",
    "%d%m%Y%H%M",
    "%y%m%d%H%M%S",
]


def clean_log(rng):
    times = pd.Timestamp("2024-03-25") + pd.to_timedelta(rng.choice(400_000, 30, replace=False), "min")
    users, items = (
        ["Zoë", "007", "7", "o'neil", "member"],
        ["café", "a b", "x,y", 'say "hi"', "video", "1.50"],
    )
    return pd.DataFrame({"user": rng.choice(users, 30), "item": rng.choice(items, 30), "time": times})


def saved(frame, rng, folder):
    """The file, the options that its owner would give, and whether it may be refused."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    times, form = frame["time"], pick(*TIME_FORMATS, *DOUBTFUL_FORMATS)
    if form in ("s", "ms"):
        frame = frame.assign(time=times.dt.as_unit(form).astype(np.int64))
    elif form == "apart":
        frame = frame.assign(date=times.dt.strftime("%d/%m/%Y"), time=times.dt.strftime("%H:%M"))
    else:
        frame = frame.assign(time=times.dt.strftime(form))
    frame = frame.assign(note=pick("", "two words", "a;b", "line\nbreak", "member"))
    frame, options = frame[list(rng.permutation(frame.columns))], {}
    rows = frame.to_numpy().tolist()
    if has_header := rng.random() < 0.7:
        rows = (
            pick([], [["Orders"], []], [["Exported", "2024-12-01"]])
            + [[pick(str.upper, str)(x) for x in frame]]
            + rows
        )
    else:
        options = {name: list(frame).index(name) for name in frame if name != "note"}
        options |= {"clock": options["time"], "time": options.pop("date")} if form == "apart" else {}
    text, separator, ending = (
        io.StringIO(),
        pick(",", ";", "\t", "|"),
        pick(["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]),
    )
    quoting, trailing = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), pick([], [""])
    for row in rows:
        csv.writer(text, delimiter=separator, quoting=quoting).writerow(row + trailing)
        text.seek(text.tell() - 2)
        text.write(pick(*ending) * pick(1, 1, 1, 2))
        text.truncate()
    encoding = pick("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le")
    is_said = encoding.startswith("utf-8") or rng.random() < 0.7
    options |= {"encoding": encoding} if is_said and not encoding.startswith("utf-8") else {}
    name, pack = pick(("log.csv", bytes), ("log.csv.gz", gzip.compress))
    (folder / name).write_bytes(pack(text.getvalue().encode(encoding)))
    return folder / name, options, form in DOUBTFUL_FORMATS or not is_said or not has_header


@pytest.mark.parametrize("seed", range(100))
@pytest.mark.slow
def test_a_log_reads_as_the_clean_one_or_gets_a_message(seed, tmp_path):
    frame = clean_log(rng := np.random.default_rng(seed))
    file, options, may_be_refused = saved(frame, rng, tmp_path)
    try:
        found = hg.read_interactions(file, **options).to_frame()
    except hg.HgrecError as error:
        assert may_be_refused and "--" in str(error) and "\n" not in str(error), (
            error,
            file.read_bytes()[:300],
        )
    else:
        expected = frame.sort_values(["user", "time"]).assign(time=frame["time"].dt.tz_localize("UTC"))
        assert found.to_dict("list") == expected.to_dict("list")
