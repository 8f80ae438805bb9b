from symdis.report.style import format_name_list, format_percent, get_cluster_color


def test_percent_and_list_formats():
    assert [format_percent(fraction) for fraction in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
    assert [format_name_list(list("abcd"[:n]), max_items=3) for n in (1, 2, 4)] == [
        "a",
        "a and b",
        "a, b, c and 1 more",
    ]


def test_half_a_percent_is_not_rounded_to_zero():
    assert format_percent(1 / 200) == "<1%"


def test_cluster_colors_do_not_repeat():
    assert len({get_cluster_color(label) for label in range(-1, 200)}) == 201
