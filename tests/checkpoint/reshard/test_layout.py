import pytest

from storagebench.workloads.checkpoint.reshard.layout import Layout


@pytest.mark.parametrize(
    "text", ["tp=4,pp=1,dp=2", "dp=2,tp=4", "TP=4, DP=2", " tp = 4; dp = 2 ", "tp=4 dp=2,"]
)
def test_the_usual_spellings_give_one_layout(text):
    assert str(Layout.parse(text)) == "tp=4,pp=1,dp=2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a layout"),
        ("4,1,2", "not a layout"),
        ("tp=4,cp=2", "not a layout"),
        ("tp=-1", "not a layout"),
        ("tp=1.5", "not a layout"),
        ("tp=" + "9" * 5000, "not a layout"),
        ("tp=2,tp=4", "tp is given twice"),
        ("tp=0", "has 0 ranks"),
        ("tp=64,dp=65", "has 4160 ranks"),
    ],
)
def test_anything_else_is_explained(text, message):
    with pytest.raises(ValueError, match=message):
        Layout.parse(text)
