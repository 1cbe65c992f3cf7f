import bayestpp as tpp
from tests.kernels.direct import Hump, hawkes_case

CASES = [
    hawkes_case(
        "kernel-sum-trend", kernel=tpp.SumOfExponentials(sparse=True), baseline=tpp.Trend()
    ),
    hawkes_case("kernel-power-law", kernel=tpp.PowerLaw()),
    hawkes_case("kernel-steps", 1e-6, kernel=tpp.StepKernel(2)),
    hawkes_case("kernel-own", kernel=Hump()),
    hawkes_case("kernel-softplus", 1e-7, link="softplus", decay="pair"),
    hawkes_case("kernel-spline-exp", 1e-6, kernel=tpp.SplineKernel(3), link="exp"),
]
