from hypothesis import given
from hypothesis import strategies as st

from storagebench.view import Curve
from storagebench_tui.report.chart import Chart
from storagebench_tui.report.text import bar, trend

VALUES = st.none() | st.floats(0, 1e15, allow_subnormal=False).map(lambda value: round(value, 9))
POINTS = st.lists(st.tuples(st.integers(0, 10**6), VALUES), max_size=30, unique_by=lambda p: p[0])


def chart_of(series, **options):
    return Chart(Curve("", series, "{:g}".format, "{:g}".format, **options))


def drawn(chart, width=32, height=4, mono=False):
    return [text.plain for text in chart.lines(width, height, mono)]


@given(
    st.lists(POINTS, max_size=3),
    st.sampled_from(["line", "area"]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.integers(1, 90),
    st.integers(1, 20),
)
def test_any_data_fits_any_height(all_points, kind, switches, width, height):
    log_x, log_y, mono = switches
    series = {f"s{n}": sorted(points, key=lambda p: p[0]) for n, points in enumerate(all_points)}
    chart = chart_of(series, kind=kind, log_x=log_x, log_y=log_y, marks={5: "mark"})
    assert 1 <= len(drawn(chart, width, height, mono)) <= height


def test_an_area_is_as_high_as_its_values_and_ends_with_them():
    chart = chart_of({"a": [(5, 2), (10, 1)]}, kind="area", x_range=(0, 20))
    assert drawn(chart, height=2) == [
        "         2 ┤" + "█" * 5 + " " * 15,
        "         0 ┤" + "█" * 10 + " " * 10,
    ]


def test_without_colour_stacked_series_differ_in_shade():
    series = {"write": [(20, 1)], "read": [(20, 1)]}
    chart = chart_of(series, kind="area", x_range=(0, 20))
    assert [row[-1] for row in drawn(chart, height=2, mono=True)] == ["▒", "█"]
    assert chart.legend(mono=True).plain == "█ write  ▒ read"


def test_a_logarithmic_axis_puts_a_decade_midway():
    chart = chart_of({"a": [(0, 1), (1, 10), (2, 100)]}, log_y=True)
    rows = drawn(chart, height=6)
    assert [row.split()[0] for row in rows if "●" in row] == ["100", "10", "1"]


def test_a_gap_is_not_bridged():
    chart = chart_of({"a": [(0, 1), (1, None), (2, 1)]})
    assert drawn(chart)[0].split("┤")[1].split() == ["●", "●"]


def test_a_steady_trend_looks_steady_and_a_bar_shows_without_colour():
    assert len(set(trend([100, 101, 99, 100], 4, "blue").plain)) == 1
    assert bar(0.25, 8, "blue").plain == "━━──────"
