from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from msgspec import structs

import commoncurve as cc
from commoncurve.report import sections
from commoncurve.report.sections.methods import methods
from commoncurve.report.view import View
from commoncurve.wide.notes import CORRECTED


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
    return sections.report(View(fit))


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
    texts = Page(sections.report(View(fit))).texts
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
    fit = cc.fit(formula, rows, site="site", **options)
    text = " ".join(Page(sections.report(View(fit))).texts)
    assert phrase in text
    assert "nan" not in text.split()


def paragraph(fit):
    return methods(View(fit))


def test_the_report_of_a_random_fit_says_only_what_holds_of_it(mixed):
    page = Page(sections.report(View(mixed)))
    text = " ".join(page.texts)
    for true in ("logistic mixed model", "over the posterior", "Satterthwaite", "shrunken"):
        assert true in text
    for false in ("Firth", "same shape", "its own", "left out", "not tested", "weighted mean"):
        assert false not in text
    assert "All sites share the coefficients for v." in text
    assert any("a new site" in "".join(picture.itertext()) for picture in page.pictures)
    assert len(Page(mixed._repr_html_()).pictures) == 2


def test_bias_reduction_is_claimed_for_fixed_coefficients_only(varied):
    fit = cc.fit("died ~ s(w, k=8) + x", varied, site="site", family="binomial", random="x")
    assert "of the sites' fixed coefficients had a Firth-type" in paragraph(fit)
    assert "Each site has its own intercept." in paragraph(fit)


def test_the_methods_name_a_correction_for_weak_columns(rows):
    fit = cc.fit("y ~ s(w)", rows, site="site", sparse=["x", "v"])
    assert "polygenic" not in paragraph(fit)
    note = f"{CORRECTED} Each site adjusts for 2 polygenic score(s) for 'w'."
    corrected = type(fit)(structs.replace(fit.estimate, notes=[note]))
    assert "each site also adjusted for polygenic scores" in paragraph(corrected)


def test_a_notebook_gets_a_fragment_with_the_curve(fit):
    page = Page(fit._repr_html_())
    assert not page.tags & {"html", "body", "b"}
    assert len(page.pictures) == 1
