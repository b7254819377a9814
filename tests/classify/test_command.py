"""`sklar classify`, and the report that it prints."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import datasets, metrics

import sklar
from sklar.cli import main

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"
PREDICTION_CSV = "tag;length;depth\n007;39,1;18,7\n1.50;47;\n"


def run_classify(*arguments):
    return CliRunner().invoke(main, ["classify", *map(str, arguments)])


@pytest.fixture
def training_path(tmp_path):
    penguins = pd.read_csv(PENGUINS_PATH).query("species != 'Chinstrap'").reset_index(drop=True)
    table = {"row": penguins.index, "length": penguins.bill_length_mm, "depth": penguins.bill_depth_mm}
    labels = penguins.species.map({"Adelie": "01", "Gentoo": "=2"}).mask(penguins.index == 5)
    pd.DataFrame(table | {"kind": labels}).to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "new.csv").write_text(PREDICTION_CSV)
    return tmp_path / "train.csv"


def test_json_report_has_scores_and_notes():
    result = run_classify(
        PENGUINS_PATH, "--target", "species", "--copula", "frank,clayton", "--graph", "chain", "--json"
    )
    confusion, by_class, overall = json.loads(result.stdout)["tables"]
    assert sum(confusion["rows"][0][name] for name in ("Adelie", "Chinstrap", "Gentoo")) == 152
    assert min(row["F1"] for row in by_class["rows"]) > 0.9
    assert overall["rows"][0]["log-loss"] < 0.15
    assert not overall["notes"]


def test_text_columns_are_features_and_identifiers_are_not(tmp_path):
    rng = np.random.default_rng(0)
    deck, is_crew = rng.choice(["1", "2", "top", "low"], 200), rng.random(200) < 0.5
    table = {"name": [f"person {chr(300 + i)}" for i in range(200)], "deck": deck, "crew": is_crew}
    outcome = np.where(np.isin(deck, ["1", "top"]) ^ is_crew, "yes", "no")
    pd.DataFrame(table | {"outcome": outcome}).to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "new.csv").write_text("crew,deck\nfalse,1\nTRUE,1\nfalse,2\nfalse,9\nfalse,\n")
    arguments = "--predict", tmp_path / "new.csv"
    model_path = tmp_path / "model.json"
    result = run_classify(
        tmp_path / "train.csv", "--target", "outcome", "--folds", 2, "--model", model_path, *arguments
    )
    assert "Excluded name: unique text." in result.stderr
    predictions = sklar.read_table(result.stdout_bytes)
    assert predictions.predicted[:3].tolist() == ["yes", "no", "no"]
    assert predictions["P(yes)"][3] == predictions["P(yes)"][4] == pytest.approx(0.5, abs=0.15)
    assert run_classify(model_path, *arguments).stdout == result.stdout


def test_scores_agree_with_scikit_learn():
    x, y = datasets.load_iris(return_X_y=True)
    report = sklar.CopulaClassifier("frank").report(x[:130, :2], y[:130], folds=3)
    true, predicted = np.repeat(np.indices((3, 3)).reshape(2, -1), report.confusion.ravel(), axis=1)
    expected = metrics.precision_recall_fscore_support(true, predicted, average=None)[:3]
    assert np.array([report.precision, report.recall, report.f1]) == pytest.approx(np.array(expected))
    assert 0.7 < report.accuracy == metrics.accuracy_score(true, predicted) < 0.9


def test_class_of_one_row_is_not_tested():
    x, y = datasets.load_iris(return_X_y=True)
    report = sklar.CopulaClassifier("frank").report(x[:101], y[:101])
    assert report.confusion.sum() == 100
    assert report.log_loss < 0.1
    assert "Not tested" in repr(report)


def test_prediction_keeps_other_columns_and_matches_the_saved_model(training_path):
    prediction_path, model = training_path.with_name("new.csv"), training_path.with_name("model.json")
    result = run_classify(
        training_path,
        "--target",
        "kind",
        "--copula",
        "shrunk",
        "--folds",
        2,
        "--predict",
        prediction_path,
        "--model",
        model,
    )
    assert "Excluded row: row numbers." in result.stderr
    assert "Excluded 1 rows that have no kind." in result.stderr
    table = sklar.read_table(result.stdout_bytes, text=["tag", "predicted"])
    assert table.tag.tolist() == ["007", "1.50"]
    assert table.predicted.tolist() == ["01", "=2"]
    assert ",=2" not in result.stdout
    assert run_classify(model, "--predict", prediction_path).stdout == result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Missing option --target"),
        (["--target", "sort"], "--target names 'sort', which is not among the columns"),
        (["--target", "kind", "--exclude", "width"], "--exclude names 'width', which is not among"),
        (["--target", "kind", "--text", "width"], "--text names 'width', which is not among"),
        (
            ["--target", "kind", "--columns", "kind,depth"],
            "cannot also be a feature: remove it from --columns",
        ),
        (["--target", "kind", "--exclude", "length,depth"], "no columns to predict"),
        (["--target", "kind", "--predict", PENGUINS_PATH], "'length', which is not among the columns"),
        (["--target", "kind", "--copula", "franck"], "copula must be"),
        (["--target", "length", "--exclude", "kind"], "measurements"),
    ],
)
def test_invalid_options_print_an_error(training_path, arguments, message):
    result = run_classify(training_path, *arguments)
    assert result.exit_code
    assert message in result.stderr


def test_input_is_never_overwritten(training_path):
    prediction_path = training_path.with_name("new.csv")
    assert (
        "overwrite"
        in run_classify(
            training_path, "--target", "kind", "--predict", prediction_path, "-o", prediction_path
        ).stderr
    )
    assert prediction_path.read_text() == PREDICTION_CSV


def test_prediction_passes_text_through(training_path):
    cells = ["NA", "1E5", "1.10", "12345678901234567891", "007", "-1e5", "null", "", "'NA", "=1+1"]
    prediction_path = training_path.with_name("new.csv")
    prediction_path.write_text("length,tag,depth\n" + "".join(f"39.1,{cell},18.7\n" for cell in cells))
    result = run_classify(
        training_path, "--target", "kind", "--copula", "shrunk", "--folds", 2, "--predict", prediction_path
    )
    assert [line.split(",")[1] for line in result.stdout.splitlines()[1:]] == [*cells[:-1], "'=1+1"]
