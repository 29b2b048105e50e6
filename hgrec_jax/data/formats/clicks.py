"""The raw click logs behind the session data sets, as anonymous sessions."""

from pathlib import Path

import pandas as pd

from hgrec_jax.data.columns import choose_columns
from hgrec_jax.data.formats.files import find_file, layout_of, wrong_format
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.reading import read_interactions
from hgrec_jax.data.sessions import sessions
from hgrec_jax.errors import HgrecError

VIEWS = "a Diginetica views file (semicolons, with a header: session, user, item, timeframe, eventdate)"
CLICKS = "a click log (session, ISO time, item, category; or a header that names session, item and time)"


def read_diginetica(source: Path) -> Interactions:
    path = find_file(source, "*item?views.csv", "*item?views.csv.gz")
    layout = layout_of(path, VIEWS)
    if layout.separator != ";" or (layout.header or [])[3:] != ["timeframe", "eventdate"]:
        raise wrong_format(path, VIEWS)
    # This first reading is for its errors, which name the line of a bad id or date.
    read_interactions(path, user=0, item=2, time=4)
    views = pd.read_csv(path, sep=";", skiprows=layout.skip, header=None, dtype=str, keep_default_na=False)
    try:
        # A row has only a day. Its timeframe, the milliseconds since the session began, gives the order.
        views = views.iloc[views[3].astype("int64").argsort(kind="stable")]
    except (ValueError, OverflowError) as error:
        raise HgrecError(
            f"{path}: a timeframe is not a whole number ({error}); mend or remove its row"
        ) from error
    return read_interactions(views[[0, 2, 4]], session=0, item=1, time=2)


def read_clicks(source: Path) -> Interactions:
    """Yoochoose's own file, or the tables with a header in which all these sets are passed around."""
    path = find_file(source, "*clicks.dat", "*clicks.dat.gz", "*.[ct]sv")
    layout = layout_of(path, CLICKS)
    if layout.header is None:
        if layout.width != 4 or ":" not in layout.first_rows[0][1]:
            raise wrong_format(path, CLICKS)
        return read_interactions(path, session=0, time=1, item=2)
    try:
        columns = choose_columns(layout.header, layout.width, {})
    except HgrecError as error:
        raise wrong_format(path, CLICKS) from error
    if not {"session", "time"} <= columns.keys():
        raise wrong_format(path, CLICKS)
    return sessions(read_interactions(path, session=columns["session"]))
