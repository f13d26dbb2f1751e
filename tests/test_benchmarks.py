"""The benchmarks count work correctly, refuse wrong results and write what they measured."""

import json
import math
from dataclasses import replace
from itertools import islice, pairwise

import pytest
import torch
from matplotlib.image import imread

from benchmarks import __main__ as speed
from benchmarks import timing, variants
from benchmarks.call import DisagreementError, check_agreement
from benchmarks.cases import make_case
from benchmarks.contenders import pyrnn_call, torch_call
from benchmarks.workloads import GATE_BLOCKS, Workload, random_workloads, table_workloads

SMALL = Workload(name="small", input=3, hidden=5, layers=2, directions=2, batch=4, steps=9)
SIZES = "input=3,hidden=5,layers=2,directions=2,batch=4,steps=9"


def run(main, out, *arguments):
    main([*arguments, "--seconds", "0", "--out", str(out)])
    (record,) = out.glob("*.json")
    assert imread(record.with_suffix(".png")).std() > 0
    return json.loads(record.read_text(encoding="utf-8"))


def draw(count, seed, way="dense"):
    return list(islice(random_workloads(seed, "train", [way]), count))


def test_the_table_leaves_out_rows_for_cuda():
    rows = {row.name: row for row in table_workloads()}
    assert "separation" not in rows
    assert rows["projected"] == Workload(
        name="projected", input=80, hidden=512, layers=2, proj=128, batch=16, steps=100
    )


def test_random_shapes_follow_the_seed_and_cover_every_cell():
    shapes = draw(30, 1)
    assert shapes == draw(30, 1) != draw(30, 2)
    assert {shape.cell for shape in shapes} == set(GATE_BLOCKS)
    assert sum(shape.hidden % 8 != 0 for shape in shapes) > len(shapes) / 2


@pytest.mark.parametrize("change", [{}, {"proj": 2}, {"cell": "GRU"}, {"cell": "RNN"}], ids=str)
def test_flops_are_a_multiply_and_an_add_for_each_weight_and_step(change):
    workload = replace(SMALL, **change)
    weights = make_case(workload, "dense", 0).weights.values()
    count = sum(weight.numel() for weight in weights if weight.dim() == 2)
    assert replace(workload, use="infer").flops(7) == 2 * count * 7
    assert workload.flops(7) == 3 * 2 * count * 7


def test_packed_lengths_run_from_an_eighth_of_the_steps_to_all():
    case = make_case(replace(SMALL, batch=500, steps=32), "packed", 0)
    assert set(case.lengths.tolist()) == set(range(4, 33))
    assert case.real_steps == len(case.input.data)


def test_training_calls_give_every_gradient_and_do_not_accumulate():
    case = make_case(SMALL, "dense", 0)
    call = torch_call(case)
    first = {name: tensor.clone() for name, tensor in call.results().items()}
    assert {f"gradient of {name}" for name in ["input", *case.weights]} <= first.keys()
    torch.testing.assert_close(call.results(), first)


@pytest.mark.parametrize("change", [0.1, math.nan])
def test_a_different_result_stops_the_benchmark(change):
    case = make_case(SMALL, "dense", 0)
    other = {**case.weights, "bias_hh_l0": case.weights["bias_hh_l0"] + change}
    with pytest.raises(DisagreementError, match="small: output differs"):
        check_agreement(
            pyrnn_call(replace(case, weights=other)).results(), torch_call(case).results(), "small"
        )


def test_a_different_gradient_stops_the_benchmark():
    case = make_case(SMALL, "dense", 0)
    other = replace(case, output_gradient=case.output_gradient * 1.01)
    with pytest.raises(DisagreementError, match="gradient of input differs"):
        check_agreement(pyrnn_call(other).results(), torch_call(case).results(), "small")


def test_timing_takes_turns_and_keeps_to_the_budget(monkeypatch):
    costs = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(costs))
    calls = {"slow": lambda: costs.append(1000), "fast": lambda: costs.append(1)}
    assert timing.median_seconds(calls, 100) == {"slow": 1000, "fast": 1}
    assert costs.count(1000) == 1 + timing.MIN_CALLS
    assert costs.count(1) == pytest.approx(100 + 100 / timing.TURNS, abs=1)
    assert (1000, 1000) not in pairwise(costs)


@pytest.mark.parametrize("use", ["train", "infer"])
def test_speed_command(tmp_path, capsys, use):
    shapes = [SIZES, f"cell=GRU,{SIZES}", "cell=RNN,input=3,hidden=5,batch=2,steps=1"]
    ways = ["dense", "packed", "lengths"]
    record = run(speed.main, tmp_path, "--shape", *shapes, "--use", use, "--ways", *ways)
    assert record["machine"]["torch"] == torch.__version__
    assert list(record["summary"]) == [f"{use}, {way}" for way in ways]
    packed = [result["seconds"] for result in record["results"] if result["way"] == "packed"]
    peers = ["torch", "onnxruntime", "openvino"] if use == "infer" else ["torch"]
    ratios = [min(seconds[peer] for peer in peers) / seconds["pyrnn"] for seconds in packed]
    summary = record["summary"][f"{use}, packed"]
    assert summary["geometric_mean"] == pytest.approx(math.prod(ratios) ** (1 / len(shapes)))
    assert summary["worst_row"] == f"shape-{ratios.index(min(ratios))}"
    assert f"{summary['geometric_mean']:.2f}x" in capsys.readouterr().out


@pytest.mark.parametrize("cell", ["cell=LSTM", "cell=LSTM,proj=4", "cell=GRU", "cell=RNN"])
def test_every_option_agrees_with_the_torch_loop(tmp_path, cell):
    record = run(variants.main, tmp_path, "--shape", f"{cell},{SIZES}")
    results = {result["option"]: result for result in record["results"]}
    assert all(result["relative_error"] is not None for result in results.values())
    assert results["reset"]["ratio"] == results["reset"]["seconds"] / results["stock"]["seconds"]
    assert results["lengths"]["work"] == results["mask"]["work"] < 1


def test_variants_command_without_the_loop(tmp_path):
    record = run(variants.main, tmp_path, "--only", "ozone", "--no-loop")
    results = {result["option"]: result for result in record["results"]}
    assert results["fgr"]["loop_seconds"] is None
    assert results["fgr"]["work"] == pytest.approx(1 + 48 * 48 / (64 * (9 + 16)))
    assert results["cifg"]["work"] == 3 / 4
    assert record["summary"]["fgr, per weight"]["worst"] == results["fgr"]["ratio_per_work"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--only ozon", "no row 'ozon' to run; choose from ozone, surnames"),
        ("--only ozone --use infer", "no row 'ozone' to run; choose from voice-activity"),
        ("--shape input=3,hidden=5", "lacks batch, steps"),
        (f"--shape {SIZES},width=2", "no 'width'"),
        (f"--shape {SIZES},cell=CNN", "one of LSTM, GRU, RNN"),
        (f"--shape {SIZES},batch=0", "batch must be at least 1"),
        (f"--shape {SIZES},directions=3", "directions must be 1 or 2"),
        (f"--shape {SIZES},cell=GRU,proj=2", "proj needs an LSTM"),
        ("--random 0", "at least 1"),
        ("--seconds inf", "must be finite"),
    ],
)
def test_bad_arguments_are_explained(capsys, arguments, message):
    with pytest.raises(SystemExit):
        speed.main(arguments.split())
    assert message in capsys.readouterr().err
