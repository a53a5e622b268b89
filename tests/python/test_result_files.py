"""The experiments' CSV files: as releases wrote them, and as users save them again."""

import csv
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from measures import doublings, read_measures
from series import Model, measures_of, read_results

ROOT = Path(__file__).resolve().parents[2]
HEADER = "encoding,train_length,eval_length,perplexity,seed,first_loss,final_loss,"
HEADER += "tokens_per_second,peak_memory_mib"
RECALL = HEADER + ",distance,recall,tuned_tokens"
STRETCHES = "method,trained_length,begin,end,perplexity"
PASSKEY = "method,trained_length,length,distance,key_tokens,recalled_tokens"
GOOD = "t5,8,8,4.5,1,5,1,900,17"
TASKS = "task,encoding,train_length,eval_length,accuracy,seed"
READERS = dict.fromkeys(["perplexity.v1", "cost.v1", "recall.v1", "finetune.v1"], read_results)
READERS |= dict.fromkeys(["tasks.v1", "ablation.v3"], read_results)
READERS |= dict.fromkeys(["llama_perplexity.v1", "passkey.v1", "passkey.v2"], read_measures)


def fixture(name):
    return ROOT / "tests/fixtures/results" / f"{name}.csv"


def version_1(name):
    return fixture(f"{name}.v1")


@pytest.fixture
def saved(tmp_path):
    def save(*lines, encoding="utf-8"):
        (tmp_path / "results.csv").write_bytes("\n".join(lines).encode(encoding))
        return tmp_path / "results.csv"

    return save


@pytest.mark.parametrize("name", ["perplexity", "cost", "recall", "finetune"])
def test_every_value_of_a_version_1_training_file_is_read(name):
    results = read_results(version_1(name))
    for row in csv.DictReader(version_1(name).read_text().splitlines()):
        is_tuned = row.get("tuned_tokens", "0") != "0"
        series = results[Model(row["encoding"], int(row["train_length"]), is_tuned)]
        assert series.speed[int(row["seed"])] == float(row["tokens_per_second"])
        assert series.memory[int(row["seed"])] == float(row["peak_memory_mib"])
        if row["perplexity"]:
            assert series.perplexity[int(row["eval_length"])].pop(0) == float(row["perplexity"])
        if row.get("recall"):
            assert series.recall[int(row["distance"])].pop(0) == 100 * float(row["recall"])
    assert not any(any([*s.perplexity.values(), *s.recall.values()]) for s in results.values())


def test_a_version_1_file_of_perplexity_by_position_is_read():
    trained, stretches, _ = read_measures(version_1("llama_perplexity"))
    assert (trained, {method: len(own) for method, own in stretches.items()}) == (
        32,
        {"rope": 8, "yarn": 8},
    )
    assert stretches["yarn"][-1] == (112, 128, 284.669)
    first, second, third = doublings(stretches["rope"], trained)
    assert first == pytest.approx((0, 32, math.sqrt(231.884 * 148.555)))
    assert (second[:2], third[:2]) == ((32, 64), (64, 128))


def test_a_version_1_passkey_file_is_read():
    rope = [(n, 0, n - 10, share) for n in (104, 112) for share in (0.75, 1)]
    keys = {"linear": [(104, 0, 94, 0)] * 2, "rope": rope}
    assert read_measures(version_1("passkey")) == (32, {}, keys)


def rows_of(name):
    return list(csv.DictReader(fixture(name).read_text().splitlines()))


def test_a_file_of_tasks_and_one_of_variants_are_read_together():
    measures = measures_of(read_results(fixture("tasks.v1"), fixture("ablation.v3")))
    assert list(measures) == ["mean", "late", "task latest", "task copy"]
    for name, column, scale in [
        ("tasks.v1", "accuracy", 100),
        ("ablation.v3", "late_perplexity", 1),
    ]:
        for row in filter(lambda row, column=column: row[column], rows_of(name)):
            model = Model(row["encoding"], int(row["train_length"]), False, row["variant"])
            curve = measures[f"task {row['task']}" if "task" in row else "late"].curves[model]
            assert curve[int(row["eval_length"])].pop(0) == scale * float(row[column])
    assert measures["task latest"].chance[256] == [6.25]


def test_a_version_2_passkey_file_is_read():
    keys = read_measures(fixture("passkey.v2")).keys
    for row in rows_of("passkey.v2"):
        share = int(row["recalled_tokens"]) / int(row["key_tokens"])
        keys[row["method"]].remove(
            (int(row["length"]), float(row["depth"]), int(row["distance"]), share)
        )
    assert not any(keys.values())


def sum_of(cells):
    try:
        return f"{sum(float(cell or 0) for cell in cells):g}"
    except ValueError:
        return ""


def with_totals(label):
    def change(text):
        _, *columns = zip(*csv.reader(text.splitlines()), strict=True)
        return text + ",".join([label, *(sum_of(column[1:]) for column in columns)])

    return change


def each_line(change):
    return lambda text: "\n".join(change(line.split(",")) for line in text.splitlines())


SAVED_AGAIN = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted and spaced": each_line(lambda cells: ", ".join(f'"{cell}"' for cell in cells)),
    "columns reversed": each_line(lambda cells: ",".join(reversed(cells))),
    "title and remarks": lambda text: f"Monday's run\n\n{text},,,\n# seed 3\nSaved at 9:00\n",
    "typed header": lambda text: text.replace("_length", " Length"),
    "one name retyped": lambda text: text.replace("\nrope,", "\nRoPE,", 1),
    "total": with_totals("Total"),
    "total in German": with_totals("Gesamt"),
    "average": lambda text: text + "Average,,,4.5\n",
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
@pytest.mark.parametrize("name", READERS)
def test_a_file_saved_again_gives_the_same(saved, name, form):
    changed = saved(SAVED_AGAIN[form](fixture(name).read_text()))
    assert READERS[name](changed) == READERS[name](fixture(name))


def test_numbers_are_read_as_a_spreadsheet_shows_them(saved):
    for row in [
        't5,"1,024",1024.0,4.5,1,5,1,"12,500",17,48,75%,0',
        "t5;1.024;1 024;4,5;1;5;1;12.500;17;48;0,75;0",
    ]:
        header = RECALL.replace(",", row[2])
        series = read_results(saved(header, row))[Model("t5", 1024, is_tuned=False)]
        assert (series.perplexity, series.recall) == ({1024: [4.5]}, {48: [75]})
        assert series.speed == {1: 12500}


def test_joined_files_count_each_result_once(saved):
    tuned = "t5,8,8,3.5,1,5,1,900,17,48,1,512"
    results = read_results(saved(HEADER, GOOD, GOOD, "\ufeff" + RECALL, tuned))
    assert [series.perplexity for series in results.values()] == [{8: [4.5]}, {8: [3.5]}]


def test_two_runs_of_one_model_may_differ_in_speed_unless_that_is_the_result(saved):
    (series,) = read_results(saved(HEADER, GOOD, GOOD.replace("900", "800"))).values()
    assert (series.perplexity, series.speed) == ({8: [4.5]}, {1: 900})
    cost = GOOD.replace("4.5", "")
    with pytest.raises(ValueError, match="line 2 has other results"):
        read_results(saved(HEADER, cost, cost.replace("900", "800")))


def test_an_encoding_may_have_the_name_of_a_statistic(saved):
    rows = ["mean,8,8,4.5,1,5,1,900,17", "mean,8,16,5.5,1,5,1,900,17"]
    assert list(read_results(saved(HEADER, *rows))) == [Model("mean", 8, is_tuned=False)]


def test_sorted_rows_keep_their_places(saved):
    stretches = read_measures(saved(STRETCHES, "own,8,4,8,2", "own,8,0,4,8")).stretches
    assert doublings(stretches["own"], 8) == [pytest.approx((0, 8, 4))]
    measures = read_measures(saved(PASSKEY, "own,8,16,9,4,1", "own,8,8,3,4,4"))
    assert [key.length for key in measures.keys["own"]] == [8, 16]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([""], "no header with the column 'encoding'"),
        ([HEADER], "no rows"),
        ([HEADER.replace("seed", "run"), GOOD], "line 1: .* lacks the column 'seed'"),
        ([HEADER + ",seed", GOOD + ",2"], "line 1: .* 'seed' twice"),
        ([HEADER, "", GOOD.replace("4.5", "4.5x")], r"line 3: perplexity '4\.5x' is not a number"),
        ([HEADER, GOOD.replace("4.5", "4,5")], "line 2: it has 10 cells for 9 columns"),
        ([HEADER, GOOD.replace("4.5", "-4.5")], "line 2: perplexity is -4.5"),
        ([HEADER, GOOD.replace("900", "nan")], "line 2: tokens_per_second 'nan'"),
        ([HEADER, GOOD.replace("8,8", "8,8.5")], "line 2: eval_length .* whole"),
        ([HEADER, GOOD[:10]], "line 2: it has no seed"),
        ([HEADER, GOOD, GOOD.replace("4.5", "4.6")], "line 3: line 2 has other results"),
        ([HEADER.replace(",", ";"), "t5;8;8;4,125;1;5;1;900;17"], "'4,125' has two readings"),
        ([RECALL, GOOD + ",48,75,0"], "line 2: recall is 75, .* from 0 to 1"),
        ([HEADER.replace("perplexity", "ppl"), GOOD], "line 2: .* lacks the column 'perplexity'"),
        ([TASKS, "copy,t5,8,8,75,1"], "line 2: accuracy is 75, .* from 0 to 1"),
        ([TASKS, "copy,t5,8,8,1,1", "Copy,t5,8,8,0,1"], "line 3: line 2 has other results"),
        ([STRETCHES, "rope,8,0,4,2", "rope,8,8,12,2"], "line 3: it begins at 8, .* ends at 4"),
        ([STRETCHES, "rope,8,0,4,2", "yarn,16,0,8,2"], "line 3: its trained_length"),
        ([PASSKEY, "rope,8,8,3,4,5"], "line 2: recalled_tokens is 5"),
        ([PASSKEY, "rope,8,8,3,0,0"], "line 2: key_tokens is 0"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, lines, cause):
    read = read_measures if lines[0].startswith("method") else read_results
    with pytest.raises(ValueError, match=cause):
        read(saved(*lines))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_character_set_is_refused(saved, encoding):
    with pytest.raises(ValueError, match="save it as 'CSV UTF-8'"):
        read_results(saved(HEADER, GOOD.replace("t5", "é"), encoding=encoding))


def test_the_report_shows_diverged_models_and_any_name_in_an_ascii_locale(saved):
    cells = [(8, 4, 1), (8, 6, 2), (16, "-nan", 1), (16, 5, 2), (32, "inf", 1), (32, 5, 2)]
    path = saved(HEADER, *(f"é|x,8,{n},{value},{seed},5,1,900,17" for n, value, seed in cells))
    output = subprocess.check_output(
        [sys.executable, ROOT / "experiments/train_short/report.py", path],
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    assert r"| `é\|x` | 8 | 5.00 ± 1.41 | nan | inf |" in output.decode()
