"""Times pyrnn beside torch.nn in float32, after checking that their results agree."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.call import check_agreement
from benchmarks.cases import LAYOUTS, Case, make_case
from benchmarks.contenders import PEERS, pyrnn_call
from benchmarks.machine import describe_machine, headline
from benchmarks.options import make_parser, set_up
from benchmarks.report import print_summaries, save, shape_label, summarise
from benchmarks.timing import median_seconds
from benchmarks.workloads import Workload

SIDES = (*PEERS, "pyrnn")


@dataclass(frozen=True)
class Result:
    workload: Workload
    layout: str
    real_steps: int
    relative_error: float
    seconds: dict[str, float]
    speedup: float  # Over the fastest peer.
    gflops: float
    share_of_peak: float


def measure(case: Case, budget: float, peak_gflops: float) -> Result:
    ours = pyrnn_call(case)
    peers = {name: call for name, make_call in PEERS.items() if (call := make_call(case))}
    error = max(
        check_agreement(ours, call, f"{case.workload.name} ({case.layout}) against {name}")
        for name, call in peers.items()
    )
    seconds = median_seconds({**peers, "pyrnn": ours}, budget)
    gflops = case.workload.flops(case.real_steps) / seconds["pyrnn"] / 1e9
    return Result(
        workload=case.workload,
        layout=case.layout,
        real_steps=case.real_steps,
        relative_error=error,
        seconds=seconds,
        speedup=min(seconds[name] for name in peers) / seconds["pyrnn"],
        gflops=gflops,
        share_of_peak=gflops / peak_gflops,
    )


def print_header() -> None:
    times = "".join(f"{side + ' ms':>11}" for side in SIDES)
    print(
        f"{'row':<18}{'shape':<34}{'use':<6}{'layout':<7}{times}"
        f"{'ratio':>8}{'GFLOP/s':>9}{'of peak':>8}{'error':>7}"
    )


def print_result(result: Result) -> None:
    workload, seconds = result.workload, result.seconds
    times = "".join(
        f"{seconds[side] * 1e3:>11.3f}" if side in seconds else f"{'-':>11}" for side in SIDES
    )
    print(
        f"{workload.name:<18}{shape_label(workload):<34}{workload.use:<6}{result.layout:<7}{times}"
        f"{result.speedup:>7.2f}x{result.gflops:>9.1f}{result.share_of_peak:>8.0%}"
        f"{result.relative_error:>7.0e}",
        flush=True,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("benchmarks", __doc__)
    parser.add_argument(
        "--use",
        choices=("train", "infer"),
        help="keeps only such rows, or sets the use of --shape and --random (default: train)",
    )
    parser.add_argument(
        "--layouts",
        nargs="+",
        choices=LAYOUTS,
        default=["dense", "packed"],
        help="for `lengths`, torch's side packs and unpacks (default: dense packed)",
    )
    args, workloads = set_up(parser, argv)
    machine = describe_machine()
    print(headline(machine), end="\n\n")

    print_header()
    results = []
    for layout in args.layouts:
        for workload in workloads:
            case = make_case(workload, layout, args.seed)
            results.append(measure(case, args.seconds, machine["fma_peak_gflops"]))
            print_result(results[-1])

    speedups = [(f"{r.workload.use}, {r.layout}", r.workload.name, r.speedup) for r in results]
    summary = summarise(speedups, worst=min)
    print_summaries("speed-up", summary)
    record = {"machine": machine, "seed": args.seed, "results": results, "summary": summary}
    save(args.out / "speed", record, speedups, f"speed-up over {', '.join(PEERS)}")


if __name__ == "__main__":
    main()
