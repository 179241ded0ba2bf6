from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import commoncurve as cc
from commoncurve import findings


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def pictures(self):
        found = [link.partition(",")[2] for link in self.links if link.startswith("data:")]
        return [ElementTree.fromstring(b64decode(content)) for content in found]


@pytest.fixture(scope="module")
def html(fit):
    return findings.report(fit)


def test_the_report_needs_nothing_outside_itself(html):
    page = Page(html)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not page.tags & {"script", "link", "iframe"}
    assert "url(" not in html
    assert len(page.pictures) == 5


def test_names_stay_text(html):
    page = Page(html)
    assert "b" not in page.tags
    assert {"<b>x</b>", "=1+1", "$a_b$", r"a\x1b[31mb"} <= set(page.texts)


def test_a_loaded_fit_gives_the_same_report(fit, html, tmp_path):
    fit.save(tmp_path / "fit.json")
    cc.load(tmp_path / "fit.json").report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_bytes() == html.encode()


def test_a_test_that_does_not_apply_gives_its_reason(rows):
    fit = cc.fit("y ~ s(w)", rows, intercept="common")
    with pytest.raises(cc.CommonCurveError) as refusal:
        fit.test_common_curve()
    texts = Page(findings.report(fit)).texts
    assert str(refusal.value) in texts
    assert not any("departed from the common curve" in text for text in texts)


@pytest.mark.parametrize(
    ("formula", "options", "phrase"),
    [
        (
            "died ~ s(w) + s(v) + x",
            {"family": "binomial", "shared": "x"},
            "log odds that died is yes",
        ),
        ("visits ~ s(w) + offset(v)", {"family": "poisson"}, "It has an offset"),
        ("y ~ s(w) + arm", {"sparse": ["x", "v"], "method": "naive"}, "The naive estimator"),
    ],
)
def test_the_wording_follows_the_model(rows, formula, options, phrase):
    text = " ".join(Page(findings.report(cc.fit(formula, rows, site="site", **options))).texts)
    assert phrase in text
    assert "nan" not in text.split()


def test_a_notebook_gets_a_fragment_with_the_curve(fit):
    page = Page(fit._repr_html_())
    assert not page.tags & {"html", "body", "b"}
    assert len(page.pictures) == 1
