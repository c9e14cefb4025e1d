"""POP's efficiencies for one size of a study."""

from mpiprof.analysis.scaling.measured_run import MeasuredRun
from mpiprof.results.scaling import PopFactors


def pop_factors(run: MeasuredRun, ideal_useful_s: float) -> PopFactors:
    """Return a run's factors. `ideal_useful_s` is what the mean rank would compute if more ranks added no work."""
    summary = run.summary
    parallel = summary.efficiency.parallel
    load_balance = summary.efficiency.load_balance
    communication = summary.efficiency.communication
    network_s = summary.what_if.ideal_network_gain_s
    if run.ranks == 1:
        # A lone rank waits for nobody, so all its time in MPI is transfer.
        load_balance = 1.0
        parallel = communication = run.useful_s / run.elapsed_s
        network_s = (1 - communication) * summary.elapsed_s

    serialisation = None
    transfer = None
    if communication and network_s is not None:
        # Even on an ideal network, the run takes as long as its busiest rank.
        transfer = max(1 - network_s / summary.elapsed_s, communication)
        serialisation = communication / transfer
    # Where the trace cannot show waiting, the useful time holds some.
    computation = ideal_useful_s / run.useful_s if parallel else None
    return PopFactors(
        global_efficiency=parallel * computation if parallel and computation else None,
        parallel_efficiency=parallel,
        load_balance=load_balance,
        communication=communication,
        serialisation=serialisation,
        transfer=transfer,
        computation_scalability=computation,
        gpu_parallel_efficiency=summary.efficiency.gpu.parallel if summary.efficiency.gpu else None,
    )
