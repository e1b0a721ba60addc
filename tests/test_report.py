"""The report, in a real Chromium with no network."""

import base64
import io
import re
import shutil
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def open_report(project, width=1200):
    if not CHROMIUM:
        pytest.skip("needs Chromium on the path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE_ARGUMENTS)
        page = browser.new_context(
            offline=True, viewport={"width": width, "height": 900}
        ).new_page()
        errors, url = [], (project / "reports/index.html").as_uri()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on(
            "request",
            lambda request: request.url.startswith((url, "data:")) or errors.append(request.url),
        )
        page.goto(url)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        yield page
        assert errors == []


def assert_cells_equal(row, scores):
    cells = row.locator("[data-column]").all()
    assert len(cells) >= 6
    for cell in cells:
        actual = float(cell.inner_text().replace("–", "nan"))
        expected = 100 * scores[cell.get_attribute("data-column")]
        assert actual == pytest.approx(expected, abs=0.051, nan_ok=True)


def test_report_scores_match_parquet_tables(finished_project):
    summary, classes = (
        finished_project.read_table("summary").set_index("experiment"),
        finished_project.read_table("classes"),
    )
    with open_report(finished_project) as page:
        assert page.inner_text("#headline") == f"{finished_project.headline['aca']:.1%}"
        for name, scores in summary.iterrows():
            assert_cells_equal(page.locator(f"[data-experiment={name}]"), scores)
            rows = page.locator(f"[data-classes={name}] tbody tr").all()
            class_scores = classes[classes.experiment == name]
            for row, (_, by_class) in zip(rows, class_scores.iterrows(), strict=True):
                assert_cells_equal(row, by_class)
        test = finished_project.read_table("predictions").query(
            "experiment == 'plain' and part == 'test'"
        )
        counts = page.locator(".matrix").first.locator("td").all_inner_texts()
        expected = pd.crosstab(test.label, test.predicted).reindex(
            columns=class_scores.label, fill_value=0
        )
        assert [int(count or 0) for count in counts] == expected.to_numpy().ravel().tolist()

        for descending in (True, False):
            page.get_by_role("button", name="AUC").click()
            order = [
                row.get_attribute("data-experiment")
                for row in page.locator("[data-experiment]").all()
            ]
            assert order == summary.auc.sort_values(ascending=not descending).index.tolist()
        assert "2 holdout images of mosaic" in page.inner_text("body")
        assert "33 generated images of 3 classes" in page.inner_text("#paragraph")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows rejects such names")
def test_report_escapes_names_and_omits_exif_and_local_paths(project):
    name = "=1+1 <img src=x onerror=alert(1)> $x^$ 5%_{a}"
    (project / "photos/rust").rename(project / "photos" / name)
    exif = Image.Exif()
    exif[0x010F] = "SecretCamera"
    exif.get_ifd(0x8825)[0x001B] = b"SecretField"
    for image_file in (project / "photos/blight").iterdir():
        Image.open(image_file).copy().save(image_file.with_name(f"<b>{image_file.name}"), exif=exif)
    with project.edit_params() as params:
        params["data"]["images"] = str(project / "photos")
    project.run_repro()

    with open_report(project, width=390) as page:
        assert name in page.inner_text("body")
        assert "<b>blight-" in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert f"\n'{name}," in (project / "reports/paper/classes-generated.csv").read_text()
    assert r"\$x\textasciicircum{}\$ 5\%\_\{a\}" in (
        project / "reports/paper/classes-generated.tex"
    ).read_text("utf-8")
    files = [
        file for directory in ("reports", "model") for file in (project / directory).rglob("*.*")
    ]
    for secret in (b"Secret", str(project.directory).encode()):
        assert not [file for file in files if secret in file.read_bytes()]
    encoded_images = re.findall(
        'image/jpeg;base64,([^"]+)', (project / "reports/index.html").read_text("utf-8")
    )
    assert encoded_images
    assert not any(
        Image.open(io.BytesIO(base64.b64decode(encoded))).getexif() for encoded in encoded_images
    )
