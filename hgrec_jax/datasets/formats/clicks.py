"""The raw click logs behind the session data sets, as anonymous sessions."""

from dataclasses import replace
from pathlib import Path

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.sessions import sessions
from hgrec_jax.datasets.formats.files import find_file, layout_of, read_published, wrong_format
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import choose_columns

VIEWS = "a Diginetica views file (semicolons, with a header: session, user, item, timeframe, eventdate)"
CLICKS = "a click log (session, ISO time, item, category; or a header that names session, item and time)"


def read_diginetica(source: Path) -> Interactions:
    path = find_file(source, "*item?views.csv", "*item?views.csv.gz")
    layout = layout_of(path, VIEWS)
    if layout.separator != ";" or (layout.header or [])[3:] != ["timeframe", "eventdate"]:
        raise wrong_format(path, VIEWS)
    # A row has only a day. Its timeframe, the milliseconds since the session began, gives the order.
    return replace(read_published(path, user=0, item=2, order=3, time=4), anonymous=True)


def read_clicks(source: Path) -> Interactions:
    """Yoochoose's own file, or the tables with a header in which all these sets are passed around."""
    path = find_file(source, "*clicks.dat", "*clicks.dat.gz", "*.[ct]sv")
    layout = layout_of(path, CLICKS)
    if layout.header is None:
        if layout.width != 4 or ":" not in layout.first_rows[0][1]:
            raise wrong_format(path, CLICKS)
        return read_published(path, session=0, time=1, item=2)
    try:
        columns = choose_columns(layout.header, layout.width, {})
    except HgrecError as error:
        raise wrong_format(path, CLICKS) from error
    if not {"session", "time"} <= columns.keys():
        raise wrong_format(path, CLICKS)
    # Here NA does stand for no user.
    return sessions(read_published(path, session=columns["session"], as_written="user" not in columns))
